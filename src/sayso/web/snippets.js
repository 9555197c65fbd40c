// The last request as a command or a program. The key is named, never written out.

import { byId } from "./dom.js";
import { apiKey } from "./server.js";

const SDK_FIELDS = new Set(["model", "messages", "prompt", "temperature", "max_tokens", "top_p", "seed", "stop", "logit_bias"]);

let last;

const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function pythonValue(value) {
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value !== "object") return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map(pythonValue).join(", ")}]`;
  return `{${Object.entries(value).map((pair) => pair.map(pythonValue).join(": ")).join(", ")}}`;
}

function asCurl({ path, body }) {
  return [
    `curl ${shellWord(new URL(path, location).href)}`,
    ...(apiKey() ? ['-H "Authorization: Bearer $SAYSO_API_KEY"'] : []),
    "-H 'Content-Type: application/json'",
    `-d ${shellWord(JSON.stringify(body))}`,
  ].join(" \\\n  ");
}

function asPython({ body }) {
  const entries = Object.entries(body);
  const named = entries.filter(([name]) => SDK_FIELDS.has(name));
  const extra = entries.filter(([name]) => !SDK_FIELDS.has(name));
  if (extra.length) named.push(["extra_body", Object.fromEntries(extra)]);
  const key = apiKey() ? 'os.environ["SAYSO_API_KEY"]' : '"none"';
  return [
    ...(apiKey() ? ["import os", ""] : []),
    "from openai import OpenAI",
    "",
    `client = OpenAI(base_url=${pythonValue(new URL("v1", location).href)}, api_key=${key})`,
    `reply = client.${body.messages ? "chat." : ""}completions.create(`,
    ...named.map(([name, value]) => `    ${name}=${pythonValue(value)},`),
    ")",
    `print(reply.choices[0].${body.messages ? "message.content" : "text"})`,
  ].join("\n");
}

async function copy(write) {
  Object.assign(byId("snippet"), { hidden: false, textContent: write(last) });
  try {
    await navigator.clipboard.writeText(byId("snippet").textContent);
    byId("copied").textContent = "Copied.";
  } catch {
    // Browsers only lend the clipboard to localhost and https.
    getSelection().selectAllChildren(byId("snippet"));
    byId("copied").textContent = "Selected: copy it from here.";
  }
}

export function remember(path, body) {
  last = { path, body };
  byId("snippet").hidden = true;
  byId("copied").textContent = "";
}

byId("as-curl").addEventListener("click", () => copy(asCurl));
byId("as-python").addEventListener("click", () => copy(asPython));
