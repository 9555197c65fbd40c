// A conversation is a tree of turns. Regenerating, editing or picking a token adds a sibling, and removes nothing.
// In a completion every turn is a reply at the root, and carries its own prompt.
/** @import { Conversation, Head, Reply, ReplyTurn, Turn } from "./types.ts" */

let lastTime = 0;

/** Never the same twice, since it puts turns in order. */
export function now() {
  lastTime = Math.max(Date.now(), lastTime + 1);
  return lastTime;
}

// Browsers keep crypto.randomUUID from pages that are served over plain HTTP.
export const newId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

/** @param {Head["mode"]} mode @param {Partial<Head>} like Its settings carry over. @returns {Conversation} */
export function newConversation(mode, { settings = {}, biases = [] } = {}) {
  const blank = { title: "", draft: "", editing: null, turns: [] };
  return { id: newId(), mode, updated: now(), ...blank, ...structuredClone({ settings, biases }) };
}

/** @param {string | null} parent @param {Turn["role"]} role @param {string} text @returns {Turn} */
export const newTurn = (parent, role, text) => ({ id: newId(), parent, created: now(), visited: 0, role, text });

/** @param {string | null} parent @param {Partial<Reply>} reply @returns {ReplyTurn} */
export const newReply = (parent, reply = {}, text = "") => ({
  ...newTurn(parent, "assistant", text),
  reply: { state: "stopped", given: "", reasoning: "", calls: [], tokens: [], request: null, report: null, ...reply },
});

/** @param {Turn | undefined} turn @returns {turn is ReplyTurn} */
export const isReply = (turn) => Boolean(turn?.reply);

/** @param {Conversation} conversation @param {Turn} turn */
export const siblingsOf = ({ turns }, turn) => turns.filter((other) => other.parent === turn.parent);

/** The branch that is shown, from the root to a leaf. @param {Conversation} conversation */
export function shownTurns({ turns }) {
  const chosen = new Map(turns.toSorted((a, b) => a.visited - b.visited).map((turn) => [turn.parent, turn]));
  const shown = [];
  for (let turn = chosen.get(null); turn; turn = chosen.get(turn.id)) shown.push(turn);
  return shown;
}

/** @param {Conversation} conversation @param {Turn} turn */
function ancestorsOf({ turns }, turn) {
  const byId = new Map(turns.map((each) => [each.id, each]));
  const ancestors = [];
  for (let at = byId.get(turn.parent ?? ""); at; at = byId.get(at.parent ?? "")) ancestors.push(at);
  return ancestors.reverse();
}

/** @param {Turn | undefined} turn */
export const isAnswer = (turn) =>
  isReply(turn) && turn.reply.state !== "failed" && Boolean(turn.text || turn.reply.calls.length);

/** What the model is shown before `reply`. A failed reply is left out, and so is a question that got no answer.
 * @param {Conversation} conversation @param {Turn} reply */
export function historyOf(conversation, reply) {
  return ancestorsOf(conversation, reply).filter((turn, index, all) => {
    if (turn.role === "user") return index === all.length - 1 || isAnswer(all[index + 1]);
    return turn.role === "tool" || isAnswer(turn);
  });
}

/** The first call at the end of `turns` that has no result yet. @param {Turn[]} turns */
export function awaitedCall(turns) {
  const at = turns.findLastIndex((turn) => turn.role !== "tool");
  const caller = turns[at];
  if (!isReply(caller) || caller.reply.state !== "done" || isCutOff(caller)) return undefined;
  return caller.reply.calls.at(turns.length - 1 - at);
}

/** @param {ReplyTurn} turn */
export const isCutOff = ({ reply }) =>
  reply.state === "stopped" || ["max_tokens", "context_full"].includes(reply.report?.stops[0].cause ?? "");
