// What the server says that it did: the context bar, the figures, and the prompt's tokens.

import { byId, element, visible } from "./dom.js";
import { ask } from "./server.js";

const MOST_PIECES = 4000;

const rate = (tokens, ms) => (tokens > 0 && ms > 0 ? `${Math.round((1000 * tokens) / ms)} tokens/s` : "–");

function showContext({ limit, prompt, reused, processed, trimmed }, generated) {
  // A recurrent model has no limit, and reports the largest that there is.
  const free = limit < 2 ** 31 - 1 ? { free: limit - prompt - generated } : {};
  const parts = Object.entries({ trimmed, reused, processed, generated, ...free });
  const segments = parts.filter(([, count]) => count).map(([className, count]) => {
    const segment = element("span", { className });
    segment.style.flexGrow = count;
    return segment;
  });
  byId("bar").replaceChildren(...segments);
  byId("context").replaceChildren(...parts.map(([name, count]) => element("li", { className: name }, `${count} ${name}`)));
}

function showFigures({ context, timings, seed, stops: [stop] }, generated) {
  const figures = {
    "First token": `${Math.round(timings.queue_ms + timings.prompt_ms)} ms`,
    Prompt: rate(context.processed, timings.prompt_ms),
    Reply: rate(generated - 1, timings.generation_ms),
    "Ended by": stop.cause.replaceAll("_", " "),
    Seed: String(seed),
  };
  const entry = ([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value));
  byId("figures").replaceChildren(...Object.entries(figures).map(entry));
}

function showPrompt(pieces, skipped, reused) {
  const chips = pieces.flatMap(({ id, piece }, index) => {
    const className = skipped + index < reused ? "reused" : "processed";
    const chip = element("span", { className, title: `token ${id}` }, visible(piece));
    return piece.includes("\n") ? [chip, "\n"] : [chip];
  });
  byId("prompt").replaceChildren(skipped ? `(${skipped} earlier tokens)\n` : "", ...chips);
}

export async function showReport(model, report, generated, promptIds) {
  const tokens = promptIds.slice(-MOST_PIECES);
  const { pieces } = await ask("detokenize", { model, tokens, with_pieces: true });
  showContext(report.context, generated);
  showFigures(report, generated);
  showPrompt(pieces, promptIds.length - tokens.length, report.context.reused);
  byId("report").hidden = false;
}
