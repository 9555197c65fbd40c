// A reply's text and tokens: growing them from a stream, and cutting them at a token.
/** @import { Alternative, ChatLogprob, Chunk, CompletionLogprobs, ReplyTurn, ServerReport, Token } from "./types.ts" */

import { newReply } from "./conversation.js";

const KEPT_PROMPT_TOKENS = 4000;

/** @param {ChatLogprob[]} entries @param {TextDecoder} decoder @returns {Token[]} */
const chatTokens = (entries, decoder) =>
  entries.map((entry) => ({
    name: entry.token,
    text: decoder.decode(Uint8Array.from(entry.bytes), { stream: true }),
    logprob: entry.logprob,
    alternatives: entry.top_logprobs.map(({ token, logprob }) => ({ name: token, logprob })),
  }));

/** @param {CompletionLogprobs} logprobs @param {string} text @returns {Token[]} */
function completionTokens(logprobs, text) {
  const characters = [...text]; // offsets count code points
  const starts = logprobs.text_offset.map((offset) => offset - logprobs.text_offset[0]);
  return logprobs.tokens.map((name, index) => ({
    name,
    text: characters.slice(starts[index], starts[index + 1]).join(""),
    logprob: logprobs.token_logprobs[index],
    alternatives: Object.entries(logprobs.top_logprobs[index])
      .map(([other, logprob]) => ({ name: other, logprob }))
      .sort((a, b) => b.logprob - a.logprob),
  }));
}

/** A function that adds each chunk of one stream to `turn`. @param {ReplyTurn} turn */
export function growing(turn) {
  const { reply } = turn;
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  /** @type {number[] | undefined} */ let promptIds;
  /** @type {ServerReport | undefined} */ let report;

  return (/** @type {Chunk} */ chunk) => {
    for (const { text = "", delta, logprobs, prompt_token_ids } of chunk.choices) {
      promptIds ??= prompt_token_ids;
      turn.text += delta?.content ?? text;
      reply.reasoning += delta?.reasoning_content ?? "";
      for (const { index, id = "", function: part } of delta?.tool_calls ?? []) {
        reply.calls[index] ??= { id, name: part.name ?? "", arguments: "" };
        reply.calls[index].arguments += part.arguments;
      }
      if (!logprobs) continue;
      reply.tokens.push(
        ...("content" in logprobs ? chatTokens(logprobs.content, decoder) : completionTokens(logprobs, text)),
      );
    }
    report ??= chunk.sayso;
    if (report && chunk.usage) {
      const generated = chunk.usage.completion_tokens;
      reply.report = { ...report, generated, promptIds: promptIds?.slice(-KEPT_PROMPT_TOKENS) ?? [] };
    }
  };
}

/** @param {Token[]} tokens */
const joined = (tokens) => tokens.map((token) => token.text).join("");

/** Where the answer begins in the text of the tokens, which has any reasoning first. @param {ReplyTurn} turn */
function answerStart({ text, reply }) {
  const written = joined(reply.tokens);
  return reply.reasoning ? written.lastIndexOf(text) : written.indexOf(text);
}

/** The answer up to a token, or undefined if that token is not in the answer.
 * @param {ReplyTurn} turn @param {number} index */
export function answerBefore(turn, index) {
  const start = answerStart(turn);
  const length = joined(turn.reply.tokens.slice(0, index)).length - start;
  return start >= 0 && length >= 0 && length < turn.text.length ? turn.text.slice(0, length) : undefined;
}

/** Forgets the tokens after the answer, such as half a character, before more are added. @param {ReplyTurn} turn */
export function trimToAnswer(turn) {
  const { tokens } = turn.reply;
  let excess = joined(tokens).length - answerStart(turn) - turn.text.length;
  for (let last = tokens.at(-1); last && (excess > 0 || !last.text); last = tokens.at(-1)) {
    const cut = Math.min(excess, last.text.length);
    last.text = last.text.slice(0, last.text.length - cut);
    excess -= cut;
    if (!last.text) tokens.pop();
  }
}

/** A sibling of `turn` that has `other` in place of a token, or ends before that token.
 * @param {ReplyTurn} turn @param {number} index @param {Alternative | null} other */
export function branchAt(turn, index, other) {
  const { given, reasoning, tokens } = turn.reply;
  const { name, text, alternatives } = tokens[index];
  // A healed token begins inside the prompt, and so does its replacement.
  const overlap = other && index === 0 && text && name.endsWith(text) ? name.length - text.length : 0;
  const picked = other ? [{ ...other, text: other.name, alternatives, isPicked: true }] : [];
  return newReply(
    turn.parent,
    {
      given: given.slice(0, given.length - overlap),
      reasoning,
      tokens: [...structuredClone(tokens.slice(0, index)), ...picked],
    },
    answerBefore(turn, index) + joined(picked),
  );
}

/** A sibling of `turn` with the user's own words. @param {ReplyTurn} turn @param {string} text */
export function rewritten({ parent, reply }, text) {
  const tokens = [{ name: text, text, logprob: 0, alternatives: [] }];
  return newReply(parent, { state: "edited", given: reply.given, reasoning: reply.reasoning, tokens }, text);
}

/** @param {Alternative} token */
export const isPartOfCharacter = ({ name }) => name.startsWith("bytes:\\x");
