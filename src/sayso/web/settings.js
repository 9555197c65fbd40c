// From the form to a request's fields.

import { biasByToken } from "./bias.js";
import { byId } from "./dom.js";
import { Refusal } from "./server.js";

export const form = byId("settings");
export const inputs = form.elements;

const NUMBERS = ["temperature", "max_tokens", "top_p", "top_k", "min_p", "repetition_penalty", "seed"];
const EXAMPLES = {
  choice: "yes\nno",
  json: '{"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}',
  regex: "[0-9]{4}-[0-9]{2}",
};

const typed = new Set();
const lines = (text) => text.split("\n").filter((line) => line.trim());

function constraint() {
  const kind = inputs.constraint.value;
  const rule = inputs.rule.value;
  if (!rule.trim()) throw new Refusal({ message: "The constraint is empty." });
  if (kind === "choice") return { choice: lines(rule) };
  if (kind === "regex") return { regex: rule.replace(/\n+$/, "") };
  try {
    return { json: JSON.parse(rule) };
  } catch (error) {
    throw new Refusal({ message: `The schema is not JSON: ${error.message}` });
  }
}

export async function requestFields() {
  const fields = { model: byId("model").value };
  for (const name of NUMBERS) {
    if (inputs[name].value !== "") fields[name] = inputs[name].valueAsNumber;
  }
  const stops = lines(inputs.stop.value).map((stop) => stop.replaceAll("\\n", "\n"));
  if (stops.length) fields.stop = stops;
  if (inputs.token_healing.checked) fields.token_healing = true;
  if (inputs.truncation.checked) fields.truncation = "auto";
  if (inputs.constraint.value) fields.structured_outputs = constraint();
  const bias = await biasByToken();
  if (Object.keys(bias).length) fields.logit_bias = bias;
  return fields;
}

// The server's own defaults go before the model's advice. What the user has typed stays.
export function suggest({ recommended_sampling, request_defaults }) {
  const suggested = { ...recommended_sampling, ...request_defaults };
  for (const name of NUMBERS) {
    if (!typed.has(name)) inputs[name].value = suggested[name] ?? inputs[name].defaultValue;
    if (!inputs[name].checkValidity() && !typed.has(name)) inputs[name].value = ""; // a top_k of -1
  }
}

function showRule() {
  inputs.rule.hidden = !inputs.constraint.value;
  inputs.rule.placeholder = EXAMPLES[inputs.constraint.value] ?? "";
}

inputs.constraint.addEventListener("change", showRule);
showRule();
form.addEventListener("input", (event) => typed.add(event.target.name));
form.addEventListener("submit", (event) => event.preventDefault());
