// A request as a command or a program. The key is named, never written out.
/** @import { Fields } from "./types.ts" */

import { apiKey } from "./server.js";

const SDK_FIELDS = new Set([
  "model",
  "messages",
  "prompt",
  "temperature",
  "max_tokens",
  "top_p",
  "seed",
  "stop",
  "logit_bias",
  "tools",
  "tool_choice",
]);

/** @param {string} text */
const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** @param {unknown} value @returns {string} */
function pythonValue(value) {
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value !== "object") return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map(pythonValue).join(", ")}]`;
  return `{${Object.entries(value)
    .map((pair) => pair.map(pythonValue).join(": "))
    .join(", ")}}`;
}

/** @param {{ path: string, body: Fields }} call */
export function asCurl({ path, body }) {
  return [
    `curl ${shellWord(new URL(path, location.href).href)}`,
    ...(apiKey() ? ['-H "Authorization: Bearer $SAYSO_API_KEY"'] : []),
    "-H 'Content-Type: application/json'",
    `-d ${shellWord(JSON.stringify(body))}`,
  ].join(" \\\n  ");
}

/** @param {{ body: Fields }} call */
export function asPython({ body }) {
  const entries = Object.entries(body).filter(([, value]) => value !== undefined);
  const named = entries.filter(([name]) => SDK_FIELDS.has(name));
  const extra = entries.filter(([name]) => !SDK_FIELDS.has(name));
  if (extra.length) named.push(["extra_body", Object.fromEntries(extra)]);
  const key = apiKey() ? 'os.environ["SAYSO_API_KEY"]' : '"none"';
  return [
    ...(apiKey() ? ["import os", ""] : []),
    "from openai import OpenAI",
    "",
    `client = OpenAI(base_url=${pythonValue(new URL("v1", location.href).href)}, api_key=${key})`,
    `reply = client.${body.messages ? "chat." : ""}completions.create(`,
    ...named.map(([name, value]) => `    ${name}=${pythonValue(value)},`),
    ")",
    `print(reply.choices[0].${body.messages ? `message${body.tools ? "" : ".content"}` : "text"})`,
  ].join("\n");
}
