// One turn on the page: its text, and under that what can be done with it.
/** @import { ReplyTurn, Turn } from "./types.ts" */
/** @import { Session } from "./session.js" */

import { isAnswer, isCutOff, isReply, siblingsOf } from "./conversation.js";
import { button, copyButton, element, setChildren } from "./dom.js";
import { thumbnails } from "./images.js";
import { codeBlock, MarkdownView } from "./markdown.js";
import { reportOf, speedOf } from "./report.js";
import { TokenView } from "./token-view.js";

/** @type {Record<string, string>} */
const ENDINGS = {
  stopped: "Stopped",
  failed: "Interrupted, so the model will not see it",
  edited: "Edited",
  max_tokens: "Reached the limit on tokens",
  context_full: "Filled the context",
};

/** @param {string} json A call that is still being written does not parse yet. */
function indented(json) {
  try {
    return JSON.stringify(JSON.parse(json), null, 2);
  } catch {
    return json;
  }
}

/** A reply as Markdown, with its reasoning folded and its calls under it. */
class ProseView {
  element = element("div");
  #thought = new MarkdownView();
  #summary = element("summary");
  #reasoning = element("details", { className: "reasoning" }, this.#summary, this.#thought.element);
  #answer = new MarkdownView();
  /** @type {{ text: string, element: HTMLElement }[]} */
  #calls = [];

  /** @param {ReplyTurn} turn */
  constructor(turn) {
    this.turn = turn;
    this.#reasoning.ontoggle = () => this.#thought.show(turn.reply.reasoning);
  }

  /** @param {boolean} isRunning */
  update(isRunning) {
    const { text, reply } = this.turn;
    this.#summary.textContent = isRunning && !text && !reply.calls.length ? "Reasoning…" : "Reasoning";
    if (this.#reasoning.open) this.#thought.show(reply.reasoning);
    // JSON and other constrained text is data, in which a star or an underscore is not emphasis.
    const constraint = /** @type {object | undefined} */ (reply.request?.fields.structured_outputs);
    this.#answer.show(constraint && text ? fenced(text, "json" in constraint ? "json" : "") : text);
    this.#calls = reply.calls.map((call, index) => {
      if (this.#calls[index]?.text === call.arguments) return this.#calls[index];
      const block = codeBlock(indented(call.arguments), "json", `Calls ${call.name}`);
      return { text: call.arguments, element: element("div", { className: "call" }, block) };
    });
    const calls = this.#calls.map((call) => call.element);
    setChildren(this.element, [...(reply.reasoning ? [this.#reasoning] : []), this.#answer.element, ...calls]);
  }
}

/** @param {string} text @param {string} language */
function fenced(text, language) {
  const longest = (text.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length), 2);
  const fence = "`".repeat(longest + 1);
  return `${fence}${language}\n${text}\n${fence}`;
}

export class TurnView {
  #session;
  #turn;
  #actions = element("div", { className: "actions" });
  #report = element("section", { className: "report", ariaLabel: "What happened", hidden: true });
  /** @type {HTMLElement | undefined} */ #text;
  /** @type {HTMLElement | undefined} */ #editor;
  /** @type {ProseView | undefined} */ #prose;
  /** @type {TokenView | undefined} */ #tokens;
  #reported = /** @type {unknown} */ (undefined);

  /** @param {Session} session @param {Turn} turn */
  constructor(session, turn) {
    this.#session = session;
    this.#turn = turn;
    this.element = element("article", { className: `turn ${turn.role}` });
  }

  /** @param {boolean} asTokens @param {Turn | undefined} next The turn that is shown after this one. */
  update(asTokens, next) {
    const { editing } = this.#session.conversation;
    if (editing?.turn === this.#turn.id) {
      const isNew = !this.#editor;
      this.#editor ??= this.#newEditor(editing);
      setChildren(this.element, [this.#editor]);
      if (isNew) queueMicrotask(() => this.#editor?.querySelector("textarea")?.focus());
      return;
    }
    this.#editor = undefined;
    const actions = element("div", { className: "actions" }, ...this.#controls(next));
    // A button that is replaced while it is pressed loses the click.
    if (!actions.isEqualNode(this.#actions)) this.#actions = actions;
    this.#updateReport();
    setChildren(this.element, [this.updateText(asTokens), this.#actions, this.#report]);
  }

  /** @param {boolean} asTokens */
  updateText(asTokens) {
    const turn = this.#turn;
    if (!isReply(turn)) {
      const label = turn.role === "tool" && element("small", {}, "Tool result\n");
      this.#text ??= element("p", { className: "plain bubble" }, label, ...thumbnails(turn.images), turn.text);
      return this.#text;
    }
    // A completion is raw text, so it has only the one view. The style sheet takes its colours away.
    if (asTokens || this.#session.conversation.mode === "completion") {
      this.#tokens ??= new TokenView(this.#session, turn);
      this.#tokens.update();
      return this.#tokens.element;
    }
    this.#prose ??= new ProseView(turn);
    this.#prose.update(this.#session.running?.turn === turn);
    return this.#prose.element;
  }

  /** The name is the same among siblings, so the focus stays on a control when they are stepped through.
   * @param {string} label @param {() => unknown} action @param {Partial<HTMLButtonElement>} properties */
  #button(label, action, properties = {}) {
    return button(label, action, { name: `${label} after ${this.#turn.parent}`, ...properties });
  }

  #stepper() {
    const siblings = siblingsOf(this.#session.conversation, this.#turn);
    const at = siblings.indexOf(this.#turn);
    const step = (/** @type {string} */ sign, /** @type {string} */ ariaLabel, /** @type {number} */ distance) =>
      this.#button(sign, () => this.#session.step(this.#turn, distance), {
        ariaLabel,
        ariaDisabled: String(!siblings[at + distance]),
      });
    const parts = [step("‹", "Previous branch", -1), `${at + 1}/${siblings.length}`, step("›", "Next branch", 1)];
    return siblings.length > 1 && element("span", { className: "stepper" }, ...parts);
  }

  /** @param {Turn | undefined} next */
  #controls(next) {
    const [session, turn] = [this.#session, this.#turn];
    if (session.running?.turn === turn) return [];
    const isChat = session.conversation.mode === "chat";
    const common = [
      this.#stepper(),
      turn.text && copyButton("Copy", () => (turn.reply?.given ?? "") + turn.text),
      isChat && !turn.reply?.calls.length && this.#button("Edit", () => session.edit(turn)),
    ];
    if (isReply(turn)) return [...common, ...this.#replyControls(turn)];
    const isAwaited = session.running?.turn.parent === turn.id || (turn.role === "tool" && next?.role === "tool");
    if (isAwaited || isReply(next)) return common;
    const note = next && turn.role === "user" ? "Not answered, so the model does not see it" : "Not answered";
    return [
      element("small", { className: "ending" }, note),
      this.#button("Retry", () => session.regenerate(turn)),
      ...common,
    ];
  }

  /** @param {ReplyTurn} turn */
  #replyControls(turn) {
    const session = this.#session;
    const { state, report, request } = turn.reply;
    const ending = ENDINGS[report?.stops[0].cause ?? state] ?? (isAnswer(turn) ? "" : "The reply is empty");
    const canGoOn = isCutOff(turn) || state === "failed" || state === "edited";
    const losesConstraint =
      session.conversation.settings.constraint && turn.text && !request?.fields.structured_outputs;
    const resume = `${state === "failed" ? "Retry" : "Continue"}${losesConstraint ? " without the constraint" : ""}`;
    const toggleReport = () => {
      this.#report.hidden = !this.#report.hidden;
      details.ariaExpanded = String(!this.#report.hidden);
      this.#updateReport();
      this.#report.scrollIntoView({ block: "nearest" });
    };
    const details = this.#button("Details", toggleReport, { ariaExpanded: String(!this.#report.hidden) });
    return [
      this.#button("Regenerate", () => session.regenerate(turn)),
      canGoOn && this.#button(resume, () => session.resume(turn)),
      request && details,
      ending && element("small", { className: "ending" }, ending),
      report && element("small", { className: "speed" }, speedOf(report)),
    ];
  }

  #updateReport() {
    const turn = this.#turn;
    if (this.#report.hidden || !isReply(turn)) return;
    const subject = turn.reply.report ?? turn.reply.request;
    if (subject !== this.#reported) this.#report.replaceChildren(...reportOf(this.#session.conversation, turn));
    this.#reported = subject;
  }

  /** @param {{ text: string }} editing */
  #newEditor(editing) {
    const session = this.#session;
    const text = element("textarea", { ariaLabel: "Edited text", value: editing.text });
    const finish = () => text.value.trim() && session.finishEdit(this.#turn, text.value);
    text.oninput = () => {
      editing.text = text.value;
      session.save();
    };
    text.onkeydown = (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) finish();
    };
    const save = button(isReply(this.#turn) ? "Save" : "Save and send", finish, { className: "primary" });
    const row = element(
      "div",
      { className: "row" },
      save,
      button("Cancel", () => session.edit()),
      element("small", {}, "The original stays as a branch."),
    );
    return element("div", { className: "editor" }, text, row);
  }
}
