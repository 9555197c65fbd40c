// Conversations as a file, for export and import.
//
// A change to the stored form, other than a new optional field, raises VERSION. It must then convert older
// conversations, both here and in the upgrade of store.js. tests/stored has a sample of the first version.
/** @import { Conversation } from "./types.ts" */

import { Problem } from "./server.js";

export const VERSION = 1;
const FORMAT = "sayso-playground";

/** A type's name, an object of shapes, a list of one shape, or a test. @typedef {string | object} Shape */

/** @param {Shape} shape */
const optional = (shape) => (/** @type {unknown} */ value) =>
  value === null || value === undefined || !misfit(value, shape);
/** @param {unknown[]} values */
const oneOf =
  (...values) =>
  (/** @type {unknown} */ value) =>
    values.includes(value);
/** @param {string[]} names */
const numbers = (...names) => Object.fromEntries(names.map((name) => [name, "number"]));

const IMAGES = optional([(/** @type {unknown} */ url) => typeof url === "string" && url.startsWith("data:image/")]);
const ALTERNATIVE = { name: "string", logprob: "number" };
const REPORT = {
  ...numbers("seed", "generated"),
  context: numbers("limit", "prompt", "reused", "processed", "trimmed"),
  timings: numbers("queue_ms", "prompt_ms", "generation_ms"),
  stops: { 0: { cause: "string" } },
  promptIds: ["number"],
};
const REPLY = {
  state: oneOf("done", "stopped", "failed", "edited"),
  given: "string",
  reasoning: "string",
  calls: [{ id: "string", name: "string", arguments: "string" }],
  tokens: [{ ...ALTERNATIVE, text: "string", alternatives: [ALTERNATIVE] }],
  request: optional({ fields: { model: optional("string") }, system: "string", begun: "string" }),
  report: optional(REPORT),
};
const TURN = {
  id: "string",
  parent: (/** @type {unknown} */ value) => value === null || typeof value === "string",
  ...numbers("created", "visited"),
  role: oneOf("user", "assistant", "tool"),
  text: "string",
  images: IMAGES,
  reply: optional(REPLY),
};
const CONVERSATION = {
  id: "string",
  title: "string",
  mode: oneOf("chat", "completion"),
  updated: "number",
  draft: "string",
  draftImages: IMAGES,
  editing: optional({ turn: "string", text: "string" }),
  settings: (/** @type {object} */ value) => !misfit(value, {}) && !misfit(Object.values(value), ["string"]),
  biases: [{ word: "string", amount: "string" }],
  turns: [TURN],
};

/** The place of the first part of `value` that does not have its shape, if there is one.
 * @param {any} value @param {Shape} shape @returns {string | undefined} */
function misfit(value, shape, place = "file") {
  if (typeof shape === "string") return typeof value === shape ? undefined : place;
  if (typeof shape === "function") return shape(value) ? undefined : place;
  if (Array.isArray(shape) ? !Array.isArray(value) : !value || typeof value !== "object") return place;
  for (const [key, part] of Array.isArray(shape)
    ? Object.keys(value).map((key) => [key, shape[0]])
    : Object.entries(shape)) {
    const found = misfit(value[key], part, `${place}.${key}`);
    if (found) return found;
  }
}

/** @param {Conversation} conversation */
function isTree({ turns }) {
  const seen = new Set([/** @type {string | null} */ (null)]);
  return turns.every(({ id, parent }) => id && seen.has(parent) && !seen.has(id) && seen.add(id));
}

/** @param {Conversation[]} conversations */
export const writeArchive = (conversations) => JSON.stringify({ format: FORMAT, version: VERSION, conversations });

/** @param {string} text @returns {Conversation[]} */
export function readArchive(text) {
  const refusal = (/** @type {string} */ reason) => new Problem({ message: `Nothing was imported: ${reason}.` });
  let file;
  try {
    file = JSON.parse(text);
  } catch {
    throw refusal("the file is not JSON");
  }
  if (file?.format !== FORMAT) throw refusal("the file was not exported from this playground");
  if (file.version > VERSION) throw refusal(`the file has version ${file.version}, which needs a newer sayso`);
  const place = misfit(file, { version: oneOf(VERSION), conversations: [CONVERSATION] });
  if (place) throw refusal(`${place} is missing or damaged`);
  if (!file.conversations.every(isTree)) throw refusal("a conversation's turns do not form a tree");
  return file.conversations;
}
