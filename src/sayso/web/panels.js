// The two side panels. In a wide window they stand beside the text, and in a narrow one they cover it.

import { byId } from "./dom.js";

const PANELS = ["library", "settings"];
const narrow = matchMedia("(width < 68rem)");

/** @param {string} name @param {boolean} isOpen */
function setOpen(name, isOpen) {
  byId(name).hidden = !isOpen;
  byId(`toggle-${name}`).ariaExpanded = String(isOpen);
  byId("work").inert = narrow.matches && PANELS.some((panel) => !byId(panel).hidden);
}

/** Returns whether a panel was covering the text. */
export function uncover() {
  const covering = PANELS.filter((name) => narrow.matches && !byId(name).hidden);
  for (const name of covering) {
    if (byId(name).contains(document.activeElement)) byId(`toggle-${name}`).focus();
    setOpen(name, false);
  }
  return covering.length > 0;
}

/** @param {string} name */
export function showPanel(name) {
  uncover();
  setOpen(name, true);
}

function arrange() {
  for (const name of PANELS) setOpen(name, !narrow.matches && localStorage[`sayso-${name}`] !== "closed");
}

for (const name of PANELS) {
  byId(`toggle-${name}`).addEventListener("click", () => {
    if (byId(name).hidden) showPanel(name);
    else setOpen(name, false);
    if (!narrow.matches) localStorage[`sayso-${name}`] = byId(name).hidden ? "closed" : "open";
  });
}
byId("panes").addEventListener("click", ({ target, currentTarget }) => target === currentTarget && uncover());
narrow.addEventListener("change", arrange);
arrange();
