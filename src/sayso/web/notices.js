// Warnings and errors, each with its cure where the page has one.

import { byId, element } from "./dom.js";
import { inputs } from "./settings.js";

// A label, and a change to the settings after which the request is made again.
const CURES = {
  trailing_space: ["Heal it", () => (inputs.token_healing.checked = true)],
  context_length_exceeded: ["Drop the oldest text", () => (inputs.truncation.checked = true)],
  constraint_interrupted: ["Remove the stops", () => (inputs.stop.value = "")],
  max_tokens_lowered: ["Ask for what fits", ({ limit, prompt }) => (inputs.max_tokens.value = limit - prompt)],
  prompt_trimmed: [
    "Reserve less for the reply",
    ({ limit, prompt }) => (inputs.max_tokens.value = Math.ceil(Math.min(inputs.max_tokens.value || limit, limit - prompt) / 2)),
  ],
};

export function notify(message, { isError = false, label, action } = {}) {
  const button = label ? [element("button", { type: "button", onclick: action }, label)] : [];
  const className = isError ? "notice error" : "notice";
  byId("notices").append(element("div", { className }, element("span", {}, message), ...button));
}

export function explain({ code, message }, { isError, context, retry }) {
  if (code === "invalid_api_key") {
    return notify(message, { isError, label: "Enter the key", action: () => inputs.key.focus() });
  }
  const [label, change] = CURES[code] ?? [];
  notify(message, { isError, label, action: () => (change(context), retry()) });
}

export const clearNotices = () => byId("notices").replaceChildren();
