// A model's Markdown as elements. HTML in it stays text, an image is only a link, and what is left is sanitized.
/** @import { Token, TokenizerAndRendererExtension } from "./vendor/marked.js" */

import { copyButton, element, setChildren } from "./dom.js";
import hljs from "./vendor/highlight.js";
import { Marked } from "./vendor/marked.js";
import purify from "./vendor/purify.js";

const LONGEST_HIGHLIGHTED = 20_000;
const ALLOWED = {
  ALLOWED_TAGS:
    "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr input li ol p pre span strong table tbody td th thead tr ul".split(
      " ",
    ),
  ALLOWED_ATTR: ["align", "checked", "class", "disabled", "href", "start", "title", "type"],
  RETURN_DOM_FRAGMENT: /** @type {const} */ (true),
};
const DISPLAY_MATH = /^(?:\$\$([^$]+)\$\$|\\\[([\s\S]+?)\\\])/;
// No space just inside the dollars and no digit after them, or "$5 and $10" would be a formula.
const INLINE_MATH = /^(?:\$(?!\s)([^$\n`]+)(?<!\s)\$(?!\w)|\\\((.+?)\\\))/;

/** @param {string} text */
const escaped = (text) => element("span", {}, text).innerHTML;

/** @param {string} name @param {"block" | "inline"} level @param {RegExp} pattern @param {RegExp} [opening]
 * @returns {TokenizerAndRendererExtension} */
const math = (name, level, pattern, opening) => ({
  name,
  level,
  start: opening && ((source) => opening.exec(source)?.index),
  tokenizer(source) {
    const match = pattern.exec(source);
    return match ? { type: name, raw: match[0], text: match[1] ?? match[2] } : undefined;
  },
  renderer: ({ text }) => `<span class="math${pattern === DISPLAY_MATH ? " display" : ""}">${escaped(text)}</span>`,
});

const marked = new Marked({
  breaks: true,
  tokenizer: { html: () => undefined, tag: () => undefined },
  renderer: {
    image({ href, text, title, raw }) {
      const tokens = [{ type: "text", raw, text: text || href }];
      return this.link({ type: "link", raw, href, title, text, tokens });
    },
  },
  extensions: [
    math("mathBlock", "block", DISPLAY_MATH),
    math("mathDisplay", "inline", DISPLAY_MATH),
    math("mathInline", "inline", INLINE_MATH, /\$|\\[([]/),
  ],
});

/** @param {string} code @param {string} language @param {string} caption */
export function codeBlock(code, language, caption = language) {
  const isHighlighted = hljs.getLanguage(language) && code.length <= LONGEST_HIGHLIGHTED;
  const content = isHighlighted ? purify.sanitize(hljs.highlight(code, { language }).value, ALLOWED) : code;
  const head = element(
    "figcaption",
    {},
    element("span", {}, caption),
    copyButton("Copy code", () => code),
  );
  return element("figure", { className: "code" }, head, element("pre", {}, element("code", {}, content)));
}

/** @param {Token} token */
function block(token) {
  const made = element("div", {}, purify.sanitize(marked.parser([token]), ALLOWED));
  for (const code of made.querySelectorAll("pre > code")) {
    code.parentElement?.replaceWith(
      codeBlock(code.textContent.replace(/\n$/, ""), code.className.replace("language-", "")),
    );
  }
  for (const link of made.querySelectorAll("a")) Object.assign(link, { target: "_blank", rel: "noopener noreferrer" });
  for (const span of made.querySelectorAll("span")) {
    if (!span.classList.contains("math")) continue;
    const source = span.textContent;
    try {
      temml.render(source, span, {
        displayMode: span.classList.contains("display"),
        throwOnError: true,
        maxSize: [20, 200],
      });
    } catch {
      span.replaceChildren(element("code", {}, source));
    }
  }
  return made;
}

export class MarkdownView {
  element = element("div", { className: "markdown" });
  #text = "";
  /** @type {{ source: string, element: HTMLElement }[]} */
  #blocks = [];

  /** Blocks that have not changed stay, so that they can be selected and copied while the text grows.
   * @param {string} text */
  show(text) {
    if (text === this.#text) return;
    this.#text = text;
    try {
      const tokens = marked.lexer(text);
      const links = JSON.stringify(tokens.links); // a definition changes the blocks before it
      this.#blocks = tokens
        .filter(({ type }) => type !== "space" && type !== "def")
        .map((token, index) => {
          const source = links + token.raw;
          return this.#blocks[index]?.source === source ? this.#blocks[index] : { source, element: block(token) };
        });
    } catch {
      // Quotes or lists that are nested thousands deep overflow the parser's stack.
      this.#blocks = [{ source: "", element: element("div", { className: "plain" }, text) }];
    }
    setChildren(
      this.element,
      this.#blocks.map((each) => each.element),
    );
  }
}
