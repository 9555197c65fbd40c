// The logit_bias editor. A bias is on tokens, so each row shows what its word becomes.

import { byId, element, visible } from "./dom.js";
import { ask } from "./server.js";

const rows = new Set();

/** The word as it is in a sentence and at the start of a line, each as a list of tokens. */
async function spellings(word) {
  if (!word.trim()) return [];
  const tokenize = (content) => ask("tokenize", { model: byId("model").value, content, with_pieces: true });
  const replies = await Promise.all([` ${word.trim()}`, word.trim()].map(tokenize));
  // A bias on a lone space would act on every other word as well.
  return replies.map((reply) => reply.tokens).filter(([first]) => first && String(first.piece).trim());
}

function chip({ id, piece }, place) {
  const title = place ? "Not biased: only a word's first token is" : "Biased";
  return element("span", { className: place ? "spared" : "", title }, `${visible(piece)} ${id}`);
}

function addRow() {
  const word = element("input", { ariaLabel: "Word", placeholder: "word" });
  const amount = element("input", { ariaLabel: "Bias", type: "number", step: "any", value: -100, required: true });
  const remove = element("button", { type: "button", ariaLabel: "Remove" }, "×");
  const pieces = element("p", { className: "pieces" });
  const shown = element("div", { className: "bias" }, word, amount, remove, pieces);
  const row = { word, amount };

  word.addEventListener("input", async () => {
    const typed = word.value;
    const parts = await spellings(typed).then(
      (found) => found.flatMap((tokens) => [...tokens.map(chip), "\n"]),
      (error) => [error.message],
    );
    if (typed === word.value) pieces.replaceChildren(...parts);
  });
  remove.addEventListener("click", () => {
    rows.delete(row);
    shown.remove();
    byId("add-bias").focus();
  });
  rows.add(row);
  byId("biases").append(shown);
  word.focus();
}

export async function biasByToken() {
  const bias = {};
  for (const { word, amount } of rows) {
    for (const [first] of await spellings(word.value)) bias[first.id] = amount.valueAsNumber;
  }
  return bias;
}

byId("add-bias").addEventListener("click", addRow);
