// A reply as tokens coloured by probability, each with a menu of its alternatives.
/** @import { Alternative, ReplyTurn, Token } from "./types.ts" */
/** @import { Session } from "./session.js" */

import { button, byId, element, visible } from "./dom.js";
import { answerBefore, isPartOfCharacter } from "./reply.js";

const menu = byId("alternatives");

/** @param {number} logprob */
function percent(logprob) {
  const share = 100 * Math.exp(logprob);
  return share < 0.1 ? "<0.1%" : `${share.toFixed(1)}%`;
}

/** @param {KeyboardEvent} event @param {HTMLElement[]} items @param {string} back @param {string} forth */
function moveFocus(event, items, back, forth) {
  const at = items.indexOf(/** @type {HTMLElement} */ (event.target));
  const place = { [back]: at - 1, [forth]: at + 1, Home: 0, End: items.length - 1 }[event.key];
  if (place === undefined) return;
  event.preventDefault();
  items[place]?.focus();
}

/** @param {HTMLElement} anchor */
function showMenuAt(anchor) {
  menu.showPopover();
  const { left, top, bottom } = anchor.getBoundingClientRect();
  const fitsBelow = bottom + menu.offsetHeight + 8 < innerHeight;
  menu.style.left = `${Math.max(4, Math.min(left, innerWidth - menu.offsetWidth - 4))}px`;
  menu.style.top = `${fitsBelow ? bottom + 4 : Math.max(4, top - menu.offsetHeight - 4)}px`;
  menu.querySelector("button")?.focus();
}

export class TokenView {
  element = element("p", { className: "plain" });
  #session;
  #turn;
  /** @type {{ token: Token, span: HTMLElement }[]} */
  #shown = [];

  /** @param {Session} session @param {ReplyTurn} turn */
  constructor(session, turn) {
    this.#session = session;
    this.#turn = turn;
    this.element.append(element("span", { className: "given" }, turn.reply.given));
    this.element.addEventListener("keydown", (event) => {
      const spans = this.#shown.map(({ span }) => span).filter((span) => span.role && span.textContent);
      moveFocus(event, spans, "ArrowLeft", "ArrowRight");
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      /** @type {HTMLElement} */ (event.target).click();
    });
  }

  update() {
    const { tokens } = this.#turn.reply;
    const changed = this.#shown.findIndex(({ token }, index) => token !== tokens[index]);
    if (changed >= 0) for (const { span } of this.#shown.splice(changed)) span.remove();
    for (const token of tokens.slice(this.#shown.length)) this.#add(token);
    // Tab reaches a reply once, and the arrow keys move within it.
    const first = this.#shown.find(({ span, token }) => span.role && token.text);
    if (first) first.span.tabIndex = 0;
  }

  /** @param {Token} token */
  #add(token) {
    const span = element("span", {}, token.text);
    const index = this.#shown.push({ token, span }) - 1;
    this.element.append(span);
    if (!token.alternatives.length) return; // the user's own words
    const className = token.isPicked ? "token picked" : "token";
    Object.assign(span, {
      className,
      title: percent(token.logprob),
      role: "button",
      ariaHasPopup: "menu",
      tabIndex: -1,
    });
    span.classList.toggle("line-break", token.text.startsWith("\n"));
    span.style.setProperty("--share", `${Math.min(100, -22 * token.logprob)}%`);
    span.addEventListener("click", () => this.#offer(index));
  }

  /** @param {number} index */
  #offer(index) {
    const { token, span } = this.#shown[index];
    const isInAnswer = answerBefore(this.#turn, index) !== undefined;
    const item = (/** @type {Alternative} */ other) => {
      const canPick = isInAnswer && !isPartOfCharacter(other) && !isPartOfCharacter(token);
      const pick = () => {
        menu.hidePopover();
        this.#session.pick(this.#turn, index, other);
      };
      const className = other.name === token.name ? "drawn" : "";
      const made = button("", () => canPick && pick(), { role: "menuitem", className, ariaDisabled: String(!canPick) });
      made.append(...[visible(other.name), percent(other.logprob)].map((text) => element("span", {}, text)));
      made.style.setProperty("--share", `${100 * Math.exp(other.logprob)}%`);
      return made;
    };
    const isListed = token.alternatives.some(({ name }) => name === token.name);
    const items = [...token.alternatives, ...(isListed ? [] : [{ name: token.name, logprob: token.logprob }])].map(
      item,
    );
    let note = "Pick one to branch from it.";
    if (this.#session.conversation.settings.constraint)
      note = "A pick goes on without the constraint, which cannot begin mid-reply.";
    if (!isInAnswer) note = "Only a token of the answer can be replaced, not one of reasoning or of a call.";
    menu.replaceChildren(element("small", {}, note), ...items);
    showMenuAt(span);
  }
}

menu.addEventListener("keydown", (event) =>
  moveFocus(event, [...menu.querySelectorAll("button")], "ArrowUp", "ArrowDown"),
);
