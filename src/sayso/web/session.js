// An open conversation, and all that the user can do to it. A reply joins the tree only once the server has
// accepted its request, so a refusal changes nothing.
/** @import { Alternative, Conversation, Notice, Progress, ReplyTurn, Turn } from "./types.ts" */

import { explainFailure, explainReport } from "./advice.js";
import { awaitedCall, isReply, newReply, newTurn, now, shownTurns, siblingsOf } from "./conversation.js";
import { modelFor, readyModel } from "./models.js";
import { branchAt, growing, rewritten, trimToAnswer } from "./reply.js";
import { plainCall, requestFor, streamingFields } from "./request.js";
import { openStream, tokenize } from "./server.js";
import * as store from "./store.js";

const SAVING_MS = 1000;
const TITLE_LENGTH = 60;

/** Fires "change" when anything may have changed, "text" when only the running reply grew, and "saved". */
export class Session extends EventTarget {
  /** @type {Notice[]} */
  notices = [];
  /** @type {{ turn: ReplyTurn, progress?: Progress, controller: AbortController, done?: Promise<void> } | null} */
  running = null;

  /** @param {Conversation} conversation */
  constructor(conversation) {
    super();
    this.conversation = conversation;
  }

  get shown() {
    return shownTurns(this.conversation);
  }

  /** Stores the draft, the settings and these turns. @param {Turn[]} turns */
  async save(turns = [], withHead = true) {
    try {
      await store.save(this.conversation, turns, withHead);
      this.dispatchEvent(new Event("saved"));
    } catch (error) {
      const message = `The browser did not store this conversation (${error}). Export it to keep it.`;
      if (!this.notices.some((notice) => notice.message === message))
        this.tell([...this.notices, { message, isError: true }]);
    }
  }

  /** Stores a reply as far as it has come, and not the draft, which another tab may have changed. */
  saveProgress() {
    if (this.running && this.conversation.turns.includes(this.running.turn)) this.save([this.running.turn], false);
  }

  /** @param {Notice[]} notices */
  tell(notices) {
    this.notices = notices;
    this.#changed();
  }

  /** @param {string} name @param {string} value */
  set(name, value) {
    this.conversation.settings[name] = value;
    this.save();
    this.#changed();
  }

  /** @param {string[]} images */
  setDraftImages(images) {
    this.conversation.draftImages = images;
    this.save();
    this.#changed();
  }

  /** Sends the draft: as a completion's prompt, as the result of a call, or as a message. */
  send() {
    const { conversation, shown } = this;
    if (this.running) return;
    if (conversation.mode === "completion") return this.#write(newReply(null, { given: conversation.draft }));
    const { draftImages: images = [] } = conversation;
    if (!conversation.draft.trim() && !images.length) return;
    const callId = awaitedCall(shown)?.id;
    const turn = newTurn(shown.at(-1)?.id ?? null, callId ? "tool" : "user", conversation.draft);
    conversation.draft = "";
    delete conversation.draftImages;
    return this.#ask({ ...turn, ...(callId && { callId }), ...(images.length && { images }) });
  }

  /** Another reply in place of a reply, or the first to a question. @param {Turn} turn */
  async regenerate(turn) {
    await this.stop();
    if (this.conversation.mode === "completion") return this.send();
    return this.#write(newReply(isReply(turn) ? turn.parent : turn.id));
  }

  /** Goes on with a reply that was cut off. @param {ReplyTurn} turn */
  async resume(turn) {
    await this.stop();
    const { given, request, calls } = turn.reply;
    // A constraint, a thought or a call cannot begin in its middle, but the same seed writes it again.
    if (request?.fields.structured_outputs || calls.length || !turn.text) {
      return this.#write(newReply(turn.parent, { given }), turn);
    }
    // Later turns answered the reply as it is, so it must stay so.
    const isLeaf = !this.conversation.turns.some(({ parent }) => parent === turn.id);
    const continued = isLeaf ? turn : newReply(turn.parent, structuredClone(turn.reply), turn.text);
    trimToAnswer(continued);
    return this.#write(continued);
  }

  /** @param {ReplyTurn} turn @param {number} index @param {Alternative} other */
  async pick(turn, index, other) {
    await this.stop();
    try {
      const model = modelFor(this.conversation)?.id;
      const [asControl, asText] = await Promise.all(
        [true, false].map((controls) => tokenize(model, other.name, { controls })),
      );
      const endsReply = asControl.length === 1 && asControl[0].id !== asText[0]?.id;
      const branch = branchAt(turn, index, endsReply ? null : other);
      if (!endsReply) return await this.#write(branch);
      branch.reply.state = "done";
      this.#show(branch);
    } catch (error) {
      this.tell([explainFailure(this, turn, error, () => this.pick(turn, index, other))]);
    }
  }

  /** Opens the editor on a turn, or with none closes it. @param {Turn} [turn] */
  edit(turn) {
    this.conversation.editing = turn ? { turn: turn.id, text: turn.text } : null;
    this.save();
    this.#changed();
  }

  /** @param {Turn} turn @param {string} text */
  async finishEdit(turn, text) {
    await this.stop();
    this.conversation.editing = null;
    this.notices = [];
    if (isReply(turn)) return this.#show(rewritten(turn, text));
    return this.#ask({ ...turn, ...newTurn(turn.parent, turn.role, text) });
  }

  /** Shows the sibling so many places on. @param {Turn} turn @param {number} distance */
  step(turn, distance) {
    const { conversation } = this;
    const siblings = siblingsOf(conversation, turn);
    const next = siblings[siblings.indexOf(turn) + distance];
    if (!next) return;
    // The prompt follows its completion, unless it has changes that were never sent.
    if (conversation.mode === "completion" && siblings.some(({ reply }) => reply?.given === conversation.draft)) {
      conversation.draft = next.reply?.given ?? "";
    }
    this.notices = [];
    this.#show(next);
  }

  async stop() {
    this.running?.controller.abort();
    await this.running?.done;
  }

  #changed() {
    this.dispatchEvent(new Event("change"));
  }

  /** Adds a turn if it is new, and shows it in place of its siblings. @param {Turn} turn */
  #show(turn) {
    const { conversation } = this;
    // An imported conversation may come from a clock that is ahead of ours.
    turn.visited = Math.max(now(), ...siblingsOf(conversation, turn).map(({ visited }) => visited + 1));
    if (!conversation.turns.includes(turn)) {
      turn.created = Math.max(now(), (conversation.turns.at(-1)?.created ?? 0) + 1);
      conversation.turns.push(turn);
      conversation.updated = now();
      conversation.title ||= [...(turn.reply?.given ?? turn.text).trim().split("\n")[0]]
        .slice(0, TITLE_LENGTH)
        .join("");
    }
    this.save([turn]);
    this.#changed();
  }

  /** @param {Turn} turn */
  #ask(turn) {
    this.#show(turn);
    if (!awaitedCall(this.shown)) return this.#write(newReply(turn.id));
  }

  /** @param {ReplyTurn} turn @param {ReplyTurn} [replayed] */
  #write(turn, replayed) {
    if (this.running) return;
    this.running = { turn, controller: new AbortController() };
    this.tell([]);
    this.running.done = this.#stream(this.running, replayed).finally(() => {
      this.saveProgress();
      this.running = null;
      this.#changed();
    });
    return this.running.done;
  }

  /** @param {NonNullable<Session["running"]>} running @param {ReplyTurn} [replayed] */
  async #stream(running, replayed) {
    const { conversation } = this;
    const { turn, controller } = running;
    const saving = setInterval(() => this.saveProgress(), SAVING_MS);
    let isAccepted = false;
    try {
      const model = await readyModel(conversation, controller.signal);
      if (model) conversation.settings.model = model.id;
      const request = await requestFor(conversation, model, turn, replayed);
      const { path, body } = plainCall(conversation, turn, request);
      const chunks = await openStream(path, { ...body, ...streamingFields(conversation.mode) }, controller.signal);
      isAccepted = true;
      Object.assign(turn.reply, { state: "stopped", request, report: null });
      this.#show(turn);
      const grow = growing(turn);
      for await (const chunk of chunks) {
        grow(chunk);
        running.progress = chunk.prompt_progress;
        this.dispatchEvent(new Event("text"));
      }
      turn.reply.state = "done";
      this.notices.push(...explainReport(this, turn));
    } catch (error) {
      if (controller.signal.aborted) return;
      if (isAccepted) turn.reply.state = "failed";
      const retry = () => {
        if (isAccepted) return this.resume(turn);
        // A completion's prompt may have been changed to cure the error.
        return conversation.mode === "completion" && !turn.text && !replayed
          ? this.send()
          : this.#write(turn, replayed);
      };
      this.notices.push(explainFailure(this, turn, error, retry));
    } finally {
      clearInterval(saving);
    }
  }
}
