// Making elements. Strings only ever become text nodes, so nothing can turn into markup.

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id */
export const controlById = (id) => /** @type {HTMLInputElement} */ (byId(id));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string | false | null | undefined)[]} children Those that are false are left out.
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children) if (child) made.append(child);
  return made;
}

/** @param {string} label @param {() => unknown} action @param {Partial<HTMLButtonElement>} properties */
export const button = (label, action, properties = {}) =>
  element("button", { type: "button", onclick: () => void action(), ...properties }, label);

/** Children that stay are not touched, so they keep their focus, selection and scroll.
 * @param {Element} parent @param {Element[]} children */
export function setChildren(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = child.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/** If `change` replaces the focused control, the focus goes to the one with its name, or else to the message.
 * @param {() => void} change */
export function keepingFocus(change) {
  const focused = document.activeElement;
  change();
  if (!focused || focused.checkVisibility()) return;
  const name = focused.getAttribute("name");
  const twin = name && [...document.getElementsByName(name)].find((other) => other.checkVisibility());
  // On a phone, focusing the message would raise the keyboard.
  (twin || byId(matchMedia("(pointer: coarse)").matches ? "send" : "input")).focus({ preventScroll: true });
}

/** @param {string} label @param {() => string} text */
export function copyButton(label, text) {
  const copy = button(label, async () => {
    await toClipboard(text());
    copy.textContent = "Copied";
    setTimeout(() => copy.replaceChildren(label), 1500);
  });
  return copy;
}

/** @param {string} text */
async function toClipboard(text) {
  if (isSecureContext) return navigator.clipboard.writeText(text);
  // A server on the local network has no https, and there browsers offer only the older way.
  const supply = (/** @type {ClipboardEvent} */ event) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", supply, { once: true });
  document.execCommand("copy");
}

/** A token's text with its white space made visible. The server sends part of a character as bytes.
 * @param {string | number[]} piece */
export function visible(piece) {
  if (Array.isArray(piece)) return piece.map((byte) => `\\x${byte.toString(16).padStart(2, "0")}`).join("");
  return piece.replaceAll(" ", "·").replaceAll("\t", "→").replaceAll("\n", "↵");
}
