// What the server says that it did: the context bar, the figures, the prompt's tokens, and the request.
/** @import { Conversation, Piece, ReplyTurn, Report } from "./types.ts" */

import { copyButton, element, visible } from "./dom.js";
import { plainCall } from "./request.js";
import { ask } from "./server.js";
import { asCurl, asPython } from "./snippets.js";

/** @param {number} tokens @param {number} ms */
const rate = (tokens, ms) => (tokens > 0 && ms > 0 ? `${Math.round((1000 * tokens) / ms)} tokens/s` : "");

/** @param {Report} report */
export const speedOf = ({ generated, timings }) => rate(generated - 1, timings.generation_ms);

/** @param {Report} report */
function contextBar({ context: { limit, prompt, reused, processed, trimmed }, generated }) {
  // A recurrent model has no limit, and reports the largest that there is.
  const free = limit < 2 ** 31 - 1 ? { free: limit - prompt - generated } : {};
  const parts = Object.entries({ trimmed, reused, processed, generated, ...free });
  const segments = parts
    .filter(([, count]) => count)
    .map(([className, count]) => {
      const segment = element("span", { className });
      segment.style.flexGrow = String(count);
      return segment;
    });
  return [
    element("div", { className: "bar", ariaHidden: "true" }, ...segments),
    element(
      "ul",
      { className: "context row" },
      ...parts.map(([name, count]) => element("li", { className: name }, `${count} ${name}`)),
    ),
  ];
}

/** @param {Report} report @param {string | undefined} model */
function figures(report, model) {
  const { context, timings, seed, stops } = report;
  const entries = Object.entries({
    Model: model,
    "First token": `${Math.round(timings.queue_ms + timings.prompt_ms)} ms`,
    Prompt: rate(context.processed, timings.prompt_ms),
    Reply: speedOf(report),
    "Ended by": stops[0].cause.replaceAll("_", " "),
    Seed: String(seed),
  }).map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value || "–")));
  return element("dl", { className: "figures row" }, ...entries);
}

/** @param {Report} report @param {string | undefined} model */
function promptPieces({ promptIds, context }, model) {
  const shown = element("p", { className: "pieces prompt" });
  const skipped = context.prompt - promptIds.length;
  const chip = (/** @type {Piece} */ { id, piece }, /** @type {number} */ index) => {
    const className = skipped + index < context.reused ? "reused" : "processed";
    return [
      element("span", { className, title: `token ${id}` }, visible(piece)),
      String(piece).includes("\n") ? "\n" : "",
    ];
  };
  ask("detokenize", { model, tokens: promptIds, with_pieces: true }).then(
    ({ pieces }) => shown.append(skipped > 0 ? `(${skipped} earlier tokens)\n` : "", ...pieces.flatMap(chip)),
    (error) => shown.append(error.message),
  );
  return [element("small", {}, "The prompt as the model saw it"), shown];
}

/** @param {Conversation} conversation @param {ReplyTurn} turn */
export function reportOf(conversation, turn) {
  const { request, report } = turn.reply;
  if (!request) return [];
  const { model } = request.fields;
  const call = () => plainCall(conversation, turn, request);
  const tailOnly =
    "This reply went on from text that it already had. The request holds that text, and returns only the rest.";
  const replay = element(
    "div",
    { className: "row" },
    copyButton("Copy as curl", () => asCurl(call())),
    copyButton("Copy as Python", () => asPython(call())),
    request.begun && element("small", {}, tailOnly),
  );
  return [...(report ? [...contextBar(report), figures(report, model), ...promptPieces(report, model)] : []), replay];
}
