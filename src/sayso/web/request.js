// From a conversation and its settings to a request.
/** @import { Conversation, Fields, Head, Model, ReplyTurn, Request, Turn } from "./types.ts" */

import { historyOf } from "./conversation.js";
import { Problem, tokenize } from "./server.js";

const ALTERNATIVES = 8;
const WHOLE_NUMBERS = ["max_tokens", "top_k", "seed"];
export const NUMBERS = ["temperature", "top_p", "min_p", "repetition_penalty", "presence_penalty", ...WHOLE_NUMBERS];

/** @param {string} text */
const lines = (text) => text.split("\n").filter((line) => line.trim());

/** What a blank setting means. The server's own defaults go before the model's advice.
 * @param {Head["mode"]} mode @param {Model} [model] @returns {Record<string, number>} */
export function defaultsFor(mode, model) {
  const completion = { max_tokens: Math.min(256, Math.ceil((model?.max_model_len ?? Infinity) / 4)) };
  const own = { temperature: 0.7, ...(mode === "completion" && completion) };
  const all = Object.entries({ ...own, ...model?.recommended_sampling, ...model?.request_defaults });
  return Object.fromEntries(
    all.filter(([name, value]) => NUMBERS.includes(name) && typeof value === "number" && value >= 0),
  );
}

/** @param {string} typed @param {string} param */
function readNumber(typed, param) {
  const isWhole = WHOLE_NUMBERS.includes(param);
  const number = Number(isWhole ? typed : typed.replace(",", ".").replace("−", "-"));
  if (typed.trim() && (isWhole ? Number.isSafeInteger(number) : Number.isFinite(number))) return number;
  throw new Problem({ message: `${param} is "${typed}", which is not a ${isWhole ? "whole " : ""}number.`, param });
}

/** @param {string} typed @param {string} subject @param {string} param */
function readJson(typed, subject, param) {
  try {
    return JSON.parse(typed);
  } catch (error) {
    throw new Problem({ message: `${subject} not JSON: ${/** @type {Error} */ (error).message}`, param });
  }
}

/** @param {Head["settings"]} settings */
function constraint({ constraint: kind, rule = "" }) {
  if (!rule.trim()) throw new Problem({ message: "The constraint is empty.", param: "rule" });
  if (kind === "choice") return { choice: lines(rule) };
  if (kind === "regex") return { regex: rule.replace(/\n+$/, "") };
  return { json: readJson(rule, "The schema is", "rule") };
}

/** @param {string} amount */
export const isBan = (amount) => readNumber(amount, "logit_bias") <= -100;

/** A word as it is in a sentence and at the start of a line, each as a list of tokens.
 * @param {string | undefined} model @param {string} word */
export async function spellings(model, word) {
  const found = await Promise.all([` ${word.trim()}`, word.trim()].map((text) => tokenize(model, text)));
  // A bias on a lone space would act on every other word as well.
  return found.filter(([first]) => first && String(first.piece).trim());
}

/** @param {Head["biases"]} biases @param {string | undefined} model */
async function wordFields(biases, model) {
  const banned = [];
  /** @type {Record<number, number>} */
  const bias = {};
  for (const { word, amount } of biases.filter(({ word }) => word.trim())) {
    if (isBan(amount)) banned.push(word.trim());
    else for (const [first] of await spellings(model, word)) bias[first.id] = readNumber(amount, "logit_bias");
  }
  return { ...(banned.length && { banned_strings: banned }), ...(Object.keys(bias).length && { logit_bias: bias }) };
}

/** @param {Head} head @param {Model} [model] @returns {Promise<Fields>} */
async function fieldsOf({ mode, settings, biases }, model) {
  /** @type {Fields} */
  const fields = { model: model?.id, ...defaultsFor(mode, model), ...(await wordFields(biases, model?.id)) };
  for (const name of NUMBERS) if (settings[name]?.trim()) fields[name] = readNumber(settings[name], name);
  // Drawn here, so that a reply which is stopped before its report can still be replayed.
  if ((fields.seed ?? -1) === -1) fields.seed = Math.floor(Math.random() * 2 ** 31);
  const stops = lines(settings.stop ?? "").map((stop) => stop.replaceAll("\\n", "\n"));
  if (stops.length) fields.stop = stops;
  if (settings.token_healing) fields.token_healing = true;
  if (settings.truncation) fields.truncation = "auto";
  if (settings.constraint) fields.structured_outputs = constraint(settings);
  if (mode === "completion") return fields;
  if (settings.reasoning_effort) fields.reasoning_effort = settings.reasoning_effort;
  if (settings.tools?.trim()) {
    fields.tools = [readJson(settings.tools, "The tools are", "tools")].flat();
    if (settings.tool_choice) fields.tool_choice = "required";
  }
  return fields;
}

/** The server drops history to reserve `max_tokens`. Without that field, a chat reserves a quarter of the context.
 * @param {number | undefined} wanted @param {Head["mode"]} mode @param {number} context */
function limitBesideHistory(wanted, mode, context) {
  if (wanted === undefined || (wanted >= context && mode === "chat")) return undefined;
  return Math.min(wanted, Math.floor(context / 2));
}

/** A reply that has text already is continued. With `replayed`, that reply is asked for again with more room.
 * @param {Conversation} conversation @param {Model | undefined} model @param {ReplyTurn} turn @param {ReplyTurn} [replayed]
 * @returns {Promise<Request>} */
export async function requestFor(conversation, model, turn, replayed) {
  const present = await fieldsOf(conversation, model);
  const earlier = replayed?.reply.request;
  const fields = { ...(earlier?.fields ?? present) };
  if (earlier) {
    fields.max_tokens =
      present.max_tokens && present.max_tokens + (replayed.reply.report?.generated ?? replayed.reply.tokens.length);
    fields.truncation = present.truncation;
  }
  if (fields.truncation)
    fields.max_tokens = limitBesideHistory(fields.max_tokens, conversation.mode, model?.max_model_len ?? Infinity);
  if (turn.text) {
    delete fields.structured_outputs;
    delete fields.tool_choice;
    fields.token_healing = false; // it would take back the token that was picked
  }
  return { fields, system: earlier?.system ?? conversation.settings.system ?? "", begun: turn.text };
}

/** @param {Turn} turn */
function messageOf({ role, text, images, callId, reply }) {
  const shown = images?.map((url) => ({ type: "image_url", image_url: { url } }));
  const calls = reply?.calls.map(({ id, ...call }) => ({ id, type: "function", function: call }));
  return {
    role,
    content: shown ? [...shown, { type: "text", text }] : text,
    ...(callId && { tool_call_id: callId }),
    ...(reply?.reasoning && { reasoning_content: reply.reasoning }),
    ...(calls?.length && { tool_calls: calls }),
  };
}

/** The request as any client would send it.
 * @param {Conversation} conversation @param {ReplyTurn} turn @param {Request} request
 * @returns {{ path: string, body: Fields }} */
export function plainCall(conversation, turn, { fields, system, begun }) {
  if (conversation.mode === "completion")
    return { path: "v1/completions", body: { prompt: turn.reply.given + begun, ...fields } };
  const last = begun ? [{ ...turn, text: begun, reply: { ...turn.reply, calls: [] } }] : [];
  const said = [...historyOf(conversation, turn), ...last].map(messageOf);
  const messages = system.trim() ? [{ role: "system", content: system }, ...said] : said;
  return { path: "v1/chat/completions", body: { messages, ...(begun && { continue_final_message: true }), ...fields } };
}

/** What the page asks for besides. @param {Head["mode"]} mode */
export const streamingFields = (mode) => ({
  ...(mode === "chat" ? { logprobs: true, top_logprobs: ALTERNATIVES } : { logprobs: ALTERNATIVES }),
  stream: true,
  stream_options: { include_usage: true },
  return_token_ids: true,
  return_progress: true,
});
