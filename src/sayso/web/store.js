// Conversations in the browser's IndexedDB. Each turn is a record of its own, so a keystroke writes little, and
// two tabs that add to one conversation both keep their turns.
/** @import { Conversation, Head, Turn } from "./types.ts" */
/** @import { IDBPDatabase } from "./vendor/idb.js" */

import { VERSION } from "./archive.js";
import { openDB } from "./vendor/idb.js";

const otherTabs = new BroadcastChannel("sayso");

/** @type {Promise<IDBPDatabase>} */
const opening = openDB("sayso", VERSION, {
  upgrade(database) {
    database.createObjectStore("conversations", { keyPath: "id" });
    database.createObjectStore("turns"); // by [the conversation's id, the turn's id]
  },
  blocking: async () => (await opening).close(), // a newer release's tab is waiting to upgrade
});

/** @param {string} id */
const turnsOf = (id) => IDBKeyRange.bound([id], [id, []]);

/** @returns {Promise<Head[]>} The latest first. */
export async function list() {
  return (await (await opening).getAll("conversations")).sort((a, b) => b.updated - a.updated);
}

/** @param {string} id @returns {Promise<Conversation | undefined>} */
export async function load(id) {
  const database = await opening;
  const [head, turns] = await Promise.all([database.get("conversations", id), database.getAll("turns", turnsOf(id))]);
  return head && { ...head, turns: turns.sort((a, b) => a.created - b.created) };
}

/** @param {Conversation} conversation @param {Turn[]} changed @param {boolean} withHead Its draft and settings. */
export async function save({ turns, ...head }, changed = turns, withHead = true) {
  const writing = (await opening).transaction(["conversations", "turns"], "readwrite");
  const writes = [
    withHead && writing.objectStore("conversations").put(head),
    ...changed.map((turn) => writing.objectStore("turns").put(turn, [head.id, turn.id])),
  ];
  writing.commit(); // at once, in case the page is closing
  await Promise.all([...writes, writing.done]);
  otherTabs.postMessage(head.id);
}

/** @param {string} id */
export async function remove(id) {
  const writing = (await opening).transaction(["conversations", "turns"], "readwrite");
  const writes = [writing.objectStore("conversations").delete(id), writing.objectStore("turns").delete(turnsOf(id))];
  await Promise.all([...writes, writing.done]);
  otherTabs.postMessage(id);
}

/** @param {(id: string) => unknown} listener */
export function onChangeElsewhere(listener) {
  otherTabs.onmessage = ({ data }) => listener(data);
}
