// The transcript, and the controls that act on it.

import { byId, element } from "./dom.js";
import { generate } from "./generate.js";
import { clearNotices, explain } from "./notices.js";
import { Reply } from "./reply.js";
import { ask } from "./server.js";
import { form, inputs, suggest } from "./settings.js";

const input = byId("input");
const turns = { chat: [], completion: [] }; // each is { question, reply, elements }
let running = null;
let endToken = null;

const mode = () => document.querySelector("[name=mode]:checked").value;
const current = () => turns[mode()];

function render() {
  const isChat = mode() === "chat";
  byId("transcript").replaceChildren(...current().flatMap((turn) => turn.elements));
  byId("transcript").scrollTop = byId("transcript").scrollHeight;
  byId("system-row").hidden = !isChat;
  byId("send").textContent = isChat ? "Send" : "Complete";
  input.placeholder = isChat ? "A message. Enter sends it." : "A text to continue. Ctrl+Enter sends it.";
  showState();
}

function showState() {
  for (const id of ["send", "clear", "modes"]) byId(id).disabled = Boolean(running);
  byId("stop").disabled = !running;
  byId("regenerate").disabled = Boolean(running) || !current().length;
  byId("transcript").ariaBusy = String(Boolean(running));
}

function messages() {
  const system = inputs.system.value.trim() ? [{ role: "system", content: inputs.system.value }] : [];
  const said = turns.chat.flatMap(({ question, reply }) => [
    { role: "user", content: question },
    { role: "assistant", content: reply.text },
  ]);
  return [...system, ...said.slice(0, -1)];
}

async function resume() {
  if (running || !form.reportValidity()) return;
  const controller = new AbortController();
  const controls = { signal: controller.signal, retry: regenerate, resume };
  running = { controller, done: generate(current().at(-1).reply, mode() === "chat" && messages(), controls) };
  render();
  await running.done;
  running = null;
  showState();
}

async function stop() {
  running?.controller.abort();
  await running?.done;
}

async function branch(turn, index, token) {
  await stop();
  // A healed token begins inside the prompt, and so does its replacement.
  const { name, text } = turn.reply.tokens[index];
  turn.reply.cut(index, index === 0 && text && name.endsWith(text) ? name.length - text.length : 0);
  current().length = current().indexOf(turn) + 1;
  input.focus();
  if (token.name === endToken) return reset();
  turn.reply.add(token);
  await resume();
}

function begin(question) {
  const isChat = mode() === "chat";
  const turn = { question, reply: new Reply(isChat ? "" : question, (index, token) => branch(turn, index, token)) };
  turn.elements = [...(isChat ? [element("p", { className: "turn user" }, question)] : []), turn.reply.element];
  if (!isChat) current().length = 0;
  current().push(turn);
  resume();
}

function regenerate() {
  if (!running && form.reportValidity()) begin(current().pop().question);
}

function reset() {
  clearNotices();
  byId("report").hidden = true;
  render();
}

async function listModels() {
  try {
    const [{ data }, tokenizer] = await Promise.all([ask("v1/models"), ask("tokenizer_info")]);
    byId("model").replaceChildren(...data.map(({ id }) => new Option(id)));
    byId("model").onchange = () => suggest(data[byId("model").selectedIndex]);
    suggest(data[0]);
    endToken = tokenizer.eos_token;
    if (!tokenizer.chat_template && data.length === 1) document.querySelector("[value=completion]").click();
  } catch (error) {
    explain(error, { isError: true });
  }
}

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  if (running || !form.reportValidity() || (mode() === "chat" && !input.value.trim())) return;
  begin(input.value);
  if (mode() === "chat") input.value = "";
  input.focus();
});
input.addEventListener("keydown", (event) => {
  const sends = event.ctrlKey || event.metaKey || (mode() === "chat" && !event.shiftKey);
  if (event.key !== "Enter" || event.isComposing || !sends) return;
  event.preventDefault();
  byId("composer").requestSubmit();
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !byId("alternatives").matches(":popover-open")) stop();
});
byId("stop").addEventListener("click", stop);
byId("regenerate").addEventListener("click", regenerate);
byId("modes").addEventListener("change", reset);
byId("clear").addEventListener("click", () => {
  current().length = 0;
  reset();
});
byId("theme").addEventListener("click", () => {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
});
inputs.key.addEventListener("change", () => {
  sessionStorage.key_for_sayso = inputs.key.value;
  clearNotices();
  listModels();
});

inputs.key.value = sessionStorage.key_for_sayso ?? "";
render();
listModels();
