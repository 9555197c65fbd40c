// Making elements. Strings only ever become text nodes, so nothing can turn into markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** A token's text with its white space made visible. The server sends part of a character as bytes. */
export function visible(piece) {
  if (Array.isArray(piece)) return piece.map((byte) => `\\x${byte.toString(16).padStart(2, "0")}`).join("");
  return piece.replaceAll(" ", "·").replaceAll("\t", "→").replaceAll("\n", "↵");
}
