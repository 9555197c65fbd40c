// The middle of the page: the branch that is shown, what is under way, the notices and the message.
/** @import { Notice, Turn } from "./types.ts" */
/** @import { Session } from "./session.js" */

import { awaitedCall } from "./conversation.js";
import { button, byId, controlById, element, setChildren } from "./dom.js";
import { showDraftImages } from "./images.js";
import { modelFor, statusOf } from "./models.js";
import { TurnView } from "./turn-view.js";

const pane = byId("transcript");
const input = controlById("input");
/** @type {WeakMap<Turn, TurnView>} */
const views = new WeakMap();
/** @type {WeakMap<Notice, HTMLElement>} */
const noticeViews = new WeakMap();
/** @type {Session} */
let session;
let follows = true; // the end of the text, until the user scrolls away from it
let lastTop = 0;
let isPainting = false;
let hasGrown = false;

const asTokens = () => controlById("as-tokens").checked;

function follow() {
  if (follows) pane.scrollTop = pane.scrollHeight;
}

/** @param {Notice} notice */
function noticeView(notice) {
  const { message, isError, cure } = notice;
  const dismiss = () => session.tell(session.notices.filter((other) => other !== notice));
  const act = () => {
    dismiss();
    cure?.action();
  };
  const view =
    noticeViews.get(notice) ??
    element(
      "div",
      { className: isError ? "notice error" : "notice" },
      element("span", {}, message),
      cure && button(cure.label, act),
      button("×", dismiss, { ariaLabel: "Dismiss", className: "quiet" }),
    );
  noticeViews.set(notice, view);
  return view;
}

function showProgress() {
  const { running, conversation } = session;
  const progress = running?.progress;
  const model = modelFor(conversation);
  const isLoading = statusOf(model) === "loading";
  byId("waiting").hidden = !isLoading && !progress && (!running || running.turn.reply.tokens.length > 0);
  const words = progress
    ? `Reading the prompt: ${progress.processed} of ${progress.total} tokens`
    : isLoading
      ? `Loading ${model?.id}`
      : "Waiting for the server";
  const share = progress ? progress.processed / progress.total : model?.status?.progress;
  if (share === undefined) byId("progress").removeAttribute("value");
  else byId("progress").setAttribute("value", String(share));
  byId("doing").textContent = words;
}

function showComposer() {
  const { conversation, running } = session;
  const call = awaitedCall(session.shown);
  let [label, hint] = ["Send", "A message"];
  if (call) [label, hint] = ["Send result", `The result of ${call.name}`];
  if (conversation.mode === "completion") [label, hint] = ["Complete", "A text to continue. Ctrl+Enter sends it."];
  // One button both sends and stops, so that it never loses the focus.
  byId("send").textContent = running ? "Stop" : label;
  input.placeholder = hint;
  if (input.value !== conversation.draft) input.value = conversation.draft;
  showDraftImages(session);
}

/** @param {Session} current */
export function showTranscript(current) {
  follows ||= current !== session;
  session = current;
  const turns = session.shown.map((turn, index, all) => {
    const view = views.get(turn) ?? new TurnView(session, turn);
    views.set(turn, view);
    view.update(asTokens(), all[index + 1]);
    return view.element;
  });
  setChildren(byId("turns"), turns);
  setChildren(byId("notices"), session.notices.map(noticeView));
  byId("welcome").hidden = turns.length > 0;
  pane.ariaBusy = String(Boolean(session.running));
  pane.classList.toggle("coloured", asTokens());
  showComposer();
  showProgress();
  follow();
}

/** At most once a frame, and less often if a long reply makes it slow. */
export function showGrowth() {
  hasGrown = true;
  if (isPainting) return;
  isPainting = true;
  requestAnimationFrame(() => {
    hasGrown = false;
    const start = performance.now();
    if (session.running) views.get(session.running.turn)?.updateText(asTokens());
    showProgress();
    follow();
    // The model may be running on the same cores.
    setTimeout(
      () => {
        isPainting = false;
        if (hasGrown) showGrowth();
      },
      30 + 8 * (performance.now() - start),
    );
  });
}

function send() {
  follows = true;
  session.send();
}

pane.addEventListener("scroll", () => {
  const isAtEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 24;
  follows = isAtEnd || (follows && pane.scrollTop >= lastTop);
  lastTop = pane.scrollTop;
});
new ResizeObserver(follow).observe(pane); // a phone's keyboard, a notice or a growing message takes its room
input.addEventListener("input", () => {
  session.conversation.draft = input.value;
  session.save();
});
input.addEventListener("keydown", (event) => {
  const enterSends =
    session.conversation.mode === "chat" && !event.shiftKey && !matchMedia("(pointer: coarse)").matches;
  if (event.key !== "Enter" || event.isComposing || !(enterSends || event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  send();
});
byId("send").addEventListener("click", (event) => {
  if (!session.running) send();
  else if (event.detail < 2) session.stop(); // not the second half of a double click on Send
});
