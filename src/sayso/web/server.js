// Talking to the server. Paths are relative, so the page also works behind a proxy's prefix.
/** @import { Chunk, Piece } from "./types.ts" */

import { controlById } from "./dom.js";

/** Something that the user can be told: the server's refusal, or the page's own. */
export class Problem extends Error {
  /** @param {{ message: string, code?: string, param?: string }} error */
  constructor({ message, code, param }) {
    super(message);
    this.code = code;
    this.param = param;
  }
}

export const apiKey = () => controlById("key").value.trim();

/** @returns {never} */
function unreachable() {
  throw new Problem({ message: "Cannot reach the server. Check that it is still running." });
}

/** @param {string} path @param {object} [body] @param {AbortSignal} [signal] */
async function send(path, body, signal) {
  if (/[^ -~]/.test(apiKey())) {
    throw new Problem({ message: "An API key has only ASCII characters.", code: "invalid_api_key" });
  }
  const headers = { "Content-Type": "application/json", ...(apiKey() && { Authorization: `Bearer ${apiKey()}` }) };
  const method = body ? "POST" : "GET";
  const response = await fetch(path, { method, headers, signal, body: JSON.stringify(body) }).catch(unreachable);
  if (response.ok) return response;
  const reply = await response.json().catch(() => ({}));
  throw new Problem(reply.error?.message ? reply.error : { message: `The server answered ${response.status}.` });
}

/** @param {string} path @param {object} [body] @param {AbortSignal} [signal] */
export async function ask(path, body, signal) {
  return (await send(path, body, signal)).json().catch(unreachable);
}

/** @param {string | undefined} model @param {string} content @returns {Promise<Piece[]>} */
export async function tokenize(model, content, { controls = false } = {}) {
  return (await ask("tokenize", { model, content, with_pieces: true, parse_special: controls })).tokens;
}

/** Resolves once the server has accepted the request.
 * @param {string} path @param {object} body @param {AbortSignal} signal */
export async function openStream(path, body, signal) {
  return chunksOf(/** @type {ReadableStream} */ ((await send(path, body, signal)).body));
}

/** @param {ReadableStream} stream @returns {AsyncGenerator<Chunk>} */
async function* chunksOf(stream) {
  const reader = stream.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  while (true) {
    const { value = unreachable() } = await reader.read().catch(unreachable);
    const events = (unfinished + value).split("\n\n");
    unfinished = events.pop() ?? "";
    for (const event of events) {
      if (event.startsWith(":")) continue; // a keep-alive
      const data = event.slice("data: ".length);
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Problem(chunk.error);
      yield chunk;
    }
  }
}
