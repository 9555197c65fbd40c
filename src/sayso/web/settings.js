// The settings of the open conversation, as a form.
/** @import { Session } from "./session.js" */

import { showBiases } from "./bias.js";
import { byId } from "./dom.js";
import { modelFor } from "./models.js";
import { showPanel } from "./panels.js";
import { defaultsFor, NUMBERS } from "./request.js";

const form = /** @type {HTMLFormElement} */ (byId("settings"));
const controls = new Map(
  [...form.querySelectorAll("[name]")].map((each) => [
    each.getAttribute("name"),
    /** @type {HTMLInputElement} */ (each),
  ]),
);
const neutral = new Map(NUMBERS.map((name) => [name, controls.get(name)?.placeholder]));
/** @type {Record<string, string>} */
const EXAMPLES = {
  choice: "yes\nno",
  json: '{"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}',
  regex: "[0-9]{4}-[0-9]{2}",
};
/** @type {Session} */
let session;

/** @param {Session} current */
export function showSettings(current) {
  session = current;
  const { settings, mode } = session.conversation;
  const defaults = defaultsFor(mode, modelFor(session.conversation));
  for (const control of controls.values()) {
    const { name } = control;
    const value = settings[name] ?? "";
    if (control.type === "checkbox") control.checked = Boolean(value);
    else if (control.value !== value) control.value = value;
    if (neutral.has(name)) control.placeholder = String(defaults[name] ?? neutral.get(name));
    if (name === "rule")
      Object.assign(control, { hidden: !settings.constraint, placeholder: EXAMPLES[settings.constraint] ?? "" });
  }
  form.classList.toggle("completion", mode === "completion");
  showBiases(session);
}

/** @param {string} name */
export const hasSetting = (name) => controls.has(name);

/** @param {string} name */
export function showSetting(name) {
  const control = controls.get(name) ?? byId(name);
  showPanel("settings");
  control.closest("details")?.setAttribute("open", "");
  control.focus();
}

form.addEventListener("input", (event) => {
  const { name, type, checked, value } = /** @type {HTMLInputElement} */ (event.target);
  if (name) session.set(name, type === "checkbox" && !checked ? "" : value);
});
form.addEventListener("submit", (event) => event.preventDefault());
