// The list of conversations: finding, renaming, deleting, exporting and importing them.
/** @import { Conversation, Head } from "./types.ts" */
/** @import { Session } from "./session.js" */

import { readArchive, writeArchive } from "./archive.js";
import { newId } from "./conversation.js";
import { button, byId, controlById, element, keepingFocus } from "./dom.js";
import { uncover } from "./panels.js";
import * as store from "./store.js";

/** @param {Head} head */
export const titleOf = ({ title, draft, mode }) => title || draft.trim().slice(0, 60) || `New ${mode}`;

/** @param {string} name @param {Conversation[]} conversations */
function download(name, conversations) {
  const href = URL.createObjectURL(new Blob([writeArchive(conversations)], { type: "application/json" }));
  element("a", { href, download: `${name}.json` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export class Library {
  #current;
  #open;
  #listed = "";

  /** @param {() => Session} current @param {(id?: string) => Promise<void>} open With no id, it opens the latest. */
  constructor(current, open) {
    this.#current = current;
    this.#open = open;
    const file = controlById("file");
    byId("search").oninput = () => this.show();
    byId("export").onclick = () => this.#exportAll();
    byId("import").onclick = () => file.click();
    file.onchange = async () => {
      for (const each of [...(file.files ?? [])]) await this.#import(each);
      file.value = "";
    };
  }

  async show() {
    const sought = controlById("search").value.trim().toLowerCase();
    const all = await store.list().catch(() => []);
    const { conversation } = this.#current();
    const heads = (all.some(({ id }) => id === conversation.id) ? all : [conversation, ...all]).filter((head) =>
      titleOf(head).toLowerCase().includes(sought),
    );
    const listed = JSON.stringify([conversation.id, heads.map((head) => [head.id, titleOf(head)])]);
    if (listed === this.#listed) return;
    this.#listed = listed;
    keepingFocus(() => byId("conversations").replaceChildren(...heads.map((head) => this.#entry(head))));
  }

  /** @param {Head} head */
  #entry(head) {
    const isOpen = head.id === this.#current().conversation.id;
    const open = () => {
      uncover();
      this.#open(head.id);
    };
    const link = button(titleOf(head), open, {
      className: "title",
      name: head.id,
      title: titleOf(head),
      ariaCurrent: String(isOpen),
    });
    if (!isOpen) return element("li", {}, link);
    const actions = [
      button("Rename", () => this.#rename(link)),
      button("Export", () => download(titleOf(head), [this.#current().conversation])),
      button("Delete", () => this.#delete()),
    ];
    return element("li", { className: "open" }, link, element("div", { className: "actions" }, ...actions));
  }

  /** @param {HTMLElement} link */
  #rename(link) {
    const session = this.#current();
    const name = element("input", { ariaLabel: "Title", name: session.conversation.id, value: link.textContent });
    name.onkeydown = (event) => {
      if (event.key === "Escape") name.value = link.textContent;
      if (event.key !== "Escape" && (event.key !== "Enter" || event.isComposing)) return;
      event.preventDefault();
      link.hidden = false;
      link.focus();
    };
    name.onblur = () => {
      link.hidden = false;
      name.remove();
      session.conversation.title = name.value.trim() || session.conversation.title;
      session.save();
    };
    link.hidden = true;
    link.after(name);
    name.select();
  }

  async #delete() {
    const session = this.#current();
    await session.stop();
    const { conversation } = session;
    await store.remove(conversation.id);
    uncover();
    await this.#open();
    const undo = async () => {
      await store.save(conversation);
      await this.#open(conversation.id);
    };
    this.#current().tell([{ message: `Deleted “${titleOf(conversation)}”.`, cure: { label: "Undo", action: undo } }]);
  }

  async #exportAll() {
    const { conversation } = this.#current(); // as it is here, which the browser may have failed to store
    const others = (await store.list().catch(() => [])).filter(({ id }) => id !== conversation.id);
    const stored = await Promise.all(others.map(({ id }) => store.load(id)));
    download("sayso conversations", [conversation, ...stored.filter((each) => each !== undefined)]);
  }

  /** @param {File} file */
  async #import(file) {
    uncover();
    try {
      const conversations = readArchive(await file.text());
      const ids = [];
      for (const conversation of conversations) {
        conversation.turns.forEach((turn, index, all) => {
          turn.created = Math.max(turn.created, (all[index - 1]?.created ?? 0) + 1); // the store orders them by it
        });
        // One that is here and differs is never overwritten.
        const here = await store.load(conversation.id);
        const differs = here && writeArchive([here]) !== writeArchive([conversation]);
        ids.push(differs ? newId() : conversation.id);
        await store.save({ ...conversation, id: ids[ids.length - 1] });
      }
      await this.#open(ids[0]);
      this.#current().tell([{ message: `Imported ${ids.length} conversation${ids.length === 1 ? "" : "s"}.` }]);
    } catch (error) {
      this.#current().tell([{ message: /** @type {Error} */ (error).message, isError: true }]);
    }
  }
}
