// Words to ban or favour. A ban is on the text. Any other bias is on tokens, so its row shows what the word becomes.
/** @import { Head, Piece } from "./types.ts" */
/** @import { Session } from "./session.js" */

import { button, byId, element, visible } from "./dom.js";
import { modelFor, statusOf } from "./models.js";
import { isBan, spellings } from "./request.js";

/** @type {Session | undefined} */
let shown;
/** The id of the model whose tokens are shown. @type {string | undefined} */
let tokenizer;
/** @type {WeakMap<Element, () => unknown>} */
const explainers = new WeakMap();

/** @param {Piece} token @param {number} place */
function chip({ id, piece }, place) {
  const title = place ? "Not biased: only a word's first token is" : "Biased";
  return element("span", { className: place ? "spared" : "", title }, `${visible(piece)} ${id}`);
}

/** @param {Head["biases"][number]} bias */
async function effectOf({ word, amount }) {
  if (!word.trim()) return [];
  if (isBan(amount)) return ["Banned in any case, and inside longer words."];
  // Asking for them would load the model, perhaps in place of one that is in use.
  if (!tokenizer) return ["Its tokens are shown once the model is loaded."];
  return (await spellings(tokenizer, word)).flatMap((tokens) => [...tokens.map(chip), "\n"]);
}

/** @param {Session} session @param {Head["biases"][number]} bias */
function addRow(session, bias) {
  const { conversation } = session;
  const word = element("input", { ariaLabel: "Word", placeholder: "word", value: bias.word });
  const amount = element("input", { ariaLabel: "Bias", value: bias.amount });
  const effect = element("p", { className: "pieces" });
  const remove = () => {
    conversation.biases.splice(conversation.biases.indexOf(bias), 1);
    session.save();
    row.remove();
    byId("add-bias").focus();
  };
  const explain = async () => {
    const typed = { ...bias };
    const parts = await effectOf(typed).catch((error) => [error.message]);
    if (typed.word === bias.word && typed.amount === bias.amount) effect.replaceChildren(...parts);
  };
  const row = element("div", { className: "bias" }, word, amount, button("×", remove, { ariaLabel: "Remove" }), effect);
  row.oninput = () => {
    Object.assign(bias, { word: word.value, amount: amount.value });
    session.save();
    explain();
  };
  byId("biases").append(row);
  explainers.set(row, explain);
  explain();
  return word;
}

/** @param {Session} session */
export function showBiases(session) {
  const [model, before] = [modelFor(session.conversation), tokenizer];
  tokenizer = statusOf(model) === "loaded" ? model?.id : undefined;
  if (session === shown) {
    if (tokenizer !== before) for (const row of byId("biases").children) explainers.get(row)?.();
    return;
  }
  shown = session;
  byId("biases").replaceChildren();
  for (const bias of session.conversation.biases) addRow(session, bias);
  byId("add-bias").onclick = () => {
    const bias = { word: "", amount: "-100" };
    session.conversation.biases.push(bias);
    addRow(session, bias).focus();
  };
}
