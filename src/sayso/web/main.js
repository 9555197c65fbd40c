// Which conversation is open, and the controls of the header.
/** @import { Conversation, Head } from "./types.ts" */

import { explainError } from "./advice.js";
import { newConversation } from "./conversation.js";
import { byId, controlById, element, keepingFocus } from "./dom.js";
import { Library, titleOf } from "./library.js";
import { catalog, modelFor, models, readyModel, refreshModels, statusOf, unload } from "./models.js";
import { uncover } from "./panels.js";
import { ask } from "./server.js";
import { Session } from "./session.js";
import { showSettings } from "./settings.js";
import * as store from "./store.js";
import { showGrowth, showTranscript } from "./transcript.js";

/** Those whose replies go on while another conversation is open. @type {Map<string, Session>} */
const inBackground = new Map();
/** @type {Session} */
let session;
const library = new Library(() => session, open);

function showHeader() {
  const { conversation } = session;
  const model = modelFor(conversation);
  const labels = models.map((each) => (statusOf(each) === "loaded" ? each.id : `${each.id} (${statusOf(each)})`));
  const select = controlById("model");
  // Replacing the options would close the list while it is being read.
  if (select.textContent !== labels.join("")) {
    select.replaceChildren(...models.map(({ id }, index) => element("option", { value: id }, labels[index])));
  }
  select.value = model?.id ?? "";
  select.hidden = !model;
  const isLoaded = statusOf(model) === "loaded";
  byId("load").hidden = statusOf(model) === "loading" || (isLoaded && models.length < 2);
  byId("load").textContent = isLoaded ? "Unload" : "Load";
  controlById(conversation.mode).checked = true;
  document.title = conversation.title ? `${titleOf(conversation)} · sayso` : "sayso";
}

function render() {
  keepingFocus(() => {
    showHeader();
    showSettings(session);
    showTranscript(session);
  });
}

/** @param {Conversation} conversation */
function newSession(conversation) {
  const made = new Session(conversation);
  made.addEventListener("text", () => made === session && showGrowth());
  made.addEventListener("saved", () => library.show());
  made.addEventListener("change", () => made === session && render());
  return made;
}

/** @param {Session} next */
function show(next) {
  if (session?.running) inBackground.set(session.conversation.id, session);
  inBackground.delete(next.conversation.id);
  session = next;
  sessionStorage["sayso-open"] = session.conversation.id;
  render();
  library.show();
}

/** A conversation, or else the latest, or else a new one. @param {string} [id] */
async function open(id) {
  const wanted = (id && (await store.load(id))) || (await store.load((await store.list())[0]?.id ?? ""));
  if (session?.running && wanted?.id === session.conversation.id) return;
  if (wanted) show(inBackground.get(wanted.id) ?? newSession(wanted));
  else show(newSession(newConversation("chat", session?.conversation)));
}

/** @param {Head["mode"]} mode */
function begin(mode) {
  const { conversation } = session;
  if (conversation.turns.length || session.running) return show(newSession(newConversation(mode, conversation)));
  conversation.mode = mode;
  session.save();
  session.tell([]);
}

/** @param {() => Promise<unknown>} work */
async function attempt(work) {
  try {
    await work();
  } catch (error) {
    session.tell([explainError(error, () => attempt(work))]);
  }
}

async function connect() {
  await refreshModels();
  if (!models.length) session.tell([{ message: "The server has no models yet. Put one in its --models-dir." }]);
  if (statusOf(modelFor(session.conversation)) === "loading") await readyModel(session.conversation);
  const { turns, draft } = session.conversation;
  if (turns.length || draft || models.length !== 1 || statusOf(models[0]) !== "loaded") return;
  if (!(await ask("tokenizer_info")).chat_template) begin("completion");
}

/** @param {string} theme */
function setTheme(theme) {
  document.documentElement.style.colorScheme = theme;
  localStorage["sayso-theme"] = theme;
}

byId("new").addEventListener("click", () => {
  uncover();
  const { conversation } = session;
  if (conversation.draft) show(newSession(newConversation(conversation.mode, conversation)));
  else begin(conversation.mode);
  byId("input").focus();
});
byId("modes").addEventListener("change", () => begin(controlById("chat").checked ? "chat" : "completion"));
byId("model").addEventListener("change", () => {
  session.set("model", controlById("model").value);
  session.tell([]);
  attempt(() => readyModel(session.conversation));
});
// Files come and go, and so do idle models. If the server has gone too, the next request says so.
byId("model").addEventListener("focus", () => refreshModels().catch(() => {}));
byId("load").addEventListener("click", () => {
  const model = modelFor(session.conversation);
  if (!model) return;
  session.set("model", model.id);
  session.tell([]);
  attempt(() => (statusOf(model) === "loaded" ? unload(model) : readyModel(session.conversation)));
});
byId("as-tokens").addEventListener("change", () => {
  localStorage["sayso-tokens"] = controlById("as-tokens").checked;
  render();
});
byId("theme").addEventListener("change", () => setTheme(controlById("theme").value));
byId("key").addEventListener("change", () => {
  sessionStorage.key_for_sayso = controlById("key").value;
  session.tell([]);
  attempt(connect);
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "Escape" || event.defaultPrevented || byId("alternatives").matches(":popover-open")) return;
  if (!uncover()) session.stop();
});
addEventListener("beforeunload", () => {
  for (const each of [session, ...inBackground.values()]) each.saveProgress();
});
catalog.addEventListener("change", render);
store.onChangeElsewhere((id) => {
  if (!inBackground.get(id)?.running) inBackground.delete(id);
  return id === session.conversation.id ? open(id) : library.show();
});

controlById("key").value = sessionStorage.key_for_sayso ?? "";
controlById("as-tokens").checked = localStorage["sayso-tokens"] === "true";
controlById("theme").value = localStorage["sayso-theme"] ?? "";
setTheme(controlById("theme").value);
try {
  await open(sessionStorage["sayso-open"]);
} catch (error) {
  const unstored = newSession(newConversation("chat"));
  show(unstored);
  const message = `The stored conversations cannot be opened (${error}). They are untouched, but new ones will not be kept.`;
  unstored.tell([{ message, isError: true }]);
}
document.body.inert = false;
if (!matchMedia("(pointer: coarse)").matches) byId("input").focus();
attempt(connect);
