// Talking to the server. Paths are relative, so the page also works behind a proxy's prefix.

import { byId } from "./dom.js";

export class Refusal extends Error {
  constructor({ message, code }) {
    super(message);
    this.code = code;
  }
}

export const apiKey = () => byId("settings").elements.key.value.trim();

async function send(path, body, signal) {
  if (/[^ -~]/.test(apiKey())) {
    throw new Refusal({ message: "An API key has only ASCII characters.", code: "invalid_api_key" });
  }
  const headers = { "Content-Type": "application/json" };
  if (apiKey()) headers.Authorization = `Bearer ${apiKey()}`;
  const method = body ? "POST" : "GET";
  const response = await fetch(path, { method, headers, signal, body: body && JSON.stringify(body) });
  if (response.ok) return response;
  const reply = await response.json().catch(() => ({}));
  throw new Refusal(reply.error ?? { message: `The server answered ${response.status}.` });
}

export async function ask(path, body) {
  return (await send(path, body)).json();
}

export async function* chunksOf(path, body, signal) {
  const response = await send(path, body, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let part; !(part = await reader.read()).done; ) {
    const events = (unfinished + part.value).split("\n\n");
    unfinished = events.pop();
    for (const event of events) {
      if (event.startsWith(":")) continue; // a keep-alive
      const data = event.slice("data: ".length);
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Refusal(chunk.error);
      yield chunk;
    }
  }
  throw new Refusal({ message: "The connection closed before the reply was complete." });
}
