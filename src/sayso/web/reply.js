// A reply on the page: tokens coloured by probability, each with a menu of its alternatives.

import { byId, element, visible } from "./dom.js";
import { isPartOfCharacter } from "./tokens.js";

const menu = byId("alternatives");

function percent(logprob) {
  const share = 100 * Math.exp(logprob);
  return share < 0.1 ? "<0.1%" : `${share.toFixed(1)}%`;
}

function moveFocus(event, items, back, forth) {
  const at = items.indexOf(event.target);
  const place = { [back]: at - 1, [forth]: at + 1, Home: 0, End: items.length - 1 }[event.key];
  if (place === undefined) return;
  event.preventDefault();
  items[place]?.focus();
}

export class Reply {
  tokens = [];
  #spans = [];

  /** `given` is the prompt of a completion. `onPick` gets a token's index and its replacement. */
  constructor(given, onPick) {
    this.given = given;
    this.onPick = onPick;
    this.element = element("p", { className: "turn assistant" }, element("span", { className: "given" }, given));
    this.element.addEventListener("keydown", (event) => {
      moveFocus(event, this.#spans.filter((span) => span.textContent), "ArrowLeft", "ArrowRight");
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      event.target.click();
    });
  }

  get text() {
    return this.tokens.map((token) => token.text).join("");
  }

  add(token) {
    const index = this.tokens.push(token) - 1;
    const properties = { className: "token", title: percent(token.logprob), role: "button", ariaHasPopup: "menu" };
    const span = element("span", properties, token.text);
    // Tab reaches a reply once, and the arrow keys move within it.
    span.tabIndex = token.text && this.text === token.text ? 0 : -1;
    span.classList.toggle("picked", Boolean(token.isPicked));
    span.style.setProperty("--share", `${Math.min(100, -22 * token.logprob)}%`);
    span.addEventListener("click", () => this.#offer(index));
    this.#spans.push(span);
    this.element.append(span);
  }

  /** Forget the tokens from `index` on, and `overlap` characters of the prompt that they healed. */
  cut(index, overlap) {
    this.tokens.length = index;
    for (const span of this.#spans.splice(index)) span.remove();
    this.given = this.given.slice(0, this.given.length - overlap);
    this.element.firstChild.textContent = this.given;
  }

  #offer(index) {
    const token = this.tokens[index];
    const isListed = token.alternatives.some(({ name }) => name === token.name);
    const items = [...token.alternatives, ...(isListed ? [] : [token])].map((other) => {
      const properties = {
        role: "menuitem",
        className: other.name === token.name ? "drawn" : "",
        disabled: isPartOfCharacter(other) || isPartOfCharacter(token),
      };
      const cells = [visible(other.name), percent(other.logprob)].map((text) => element("span", {}, text));
      const item = element("button", properties, ...cells);
      item.style.setProperty("--share", `${100 * Math.exp(other.logprob)}%`);
      item.addEventListener("click", () => {
        menu.hidePopover();
        this.onPick(index, { ...other, text: other.name, alternatives: token.alternatives, isPicked: true });
      });
      return item;
    });
    menu.replaceChildren(...items);
    menu.showPopover();
    const { left, top, bottom } = this.#spans[index].getBoundingClientRect();
    const fitsBelow = bottom + menu.offsetHeight + 8 < innerHeight;
    menu.style.left = `${Math.max(4, Math.min(left, innerWidth - menu.offsetWidth - 4))}px`;
    menu.style.top = `${fitsBelow ? bottom + 4 : Math.max(4, top - menu.offsetHeight - 4)}px`;
    items[0].focus();
  }
}

menu.addEventListener("keydown", (event) => {
  moveFocus(event, [...menu.querySelectorAll(":enabled")], "ArrowUp", "ArrowDown");
});
