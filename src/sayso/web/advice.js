// Errors and warnings in plain words, each with its cure where the page has one.
/** @import { Notice, ReplyTurn } from "./types.ts" */
/** @import { Session } from "./session.js" */

import { historyOf } from "./conversation.js";
import { byId } from "./dom.js";
import { modelFor } from "./models.js";
import { Problem } from "./server.js";
import { hasSetting, showSetting } from "./settings.js";

const LARGER = "serve the model with a larger context (-c)";

/** @param {Session} session @param {string} label @param {[string, string]} setting @param {() => unknown} retry */
const afterSetting = (session, label, setting, retry) => ({
  label,
  action() {
    session.set(...setting);
    retry();
  },
});

/** @param {Session} session @param {ReplyTurn} turn @param {Problem} error @param {() => unknown} retry @returns {Notice} */
function explainOverflow(session, turn, error, retry) {
  const { conversation } = session;
  const limit = modelFor(conversation)?.max_model_len;
  const context = `the model's context${limit ? ` of ${limit} tokens` : ""}`;
  const questions = historyOf(conversation, turn).filter(({ role }) => role === "user");
  const isChat = conversation.mode === "chat";
  if (!conversation.settings.truncation && (!isChat || questions.length > 1)) {
    const cure = afterSetting(session, "Drop the oldest text", ["truncation", "on"], retry);
    return { message: `The ${isChat ? "conversation" : "prompt"} is too long for ${context}.`, cure };
  }
  if (!isChat) return { message: error.message };
  if (turn.text) return { message: `This reply and its question fill ${context}. To go on, ${LARGER}.` };
  const besides = conversation.settings.system?.trim() || conversation.settings.tools?.trim();
  const subject = `This one message${besides ? ", with the system prompt and any tools," : ""}`;
  const message = `${subject} is too long for ${context}. Shorten it, or ${LARGER}.`;
  return {
    message,
    cure: { label: "Edit it", action: () => session.edit(session.shown.find(({ id }) => id === turn.parent)) },
  };
}

/** @param {unknown} error @param {() => unknown} retry @returns {Notice} */
export function explainError(error, retry) {
  const { message, code, param = "" } = error instanceof Problem ? error : new Problem({ message: String(error) });
  if (code === "invalid_api_key") {
    const cure = { label: "Enter the key", action: () => showSetting("key") };
    return { message: "This server needs the right API key.", isError: true, cure };
  }
  if (code === "no_chat_template") {
    const cure = { label: "Use Completion", action: () => byId("completion").click() };
    return { message: "This model has no chat template, so it can only continue a text.", isError: true, cure };
  }
  const setting = param?.replace(/^structured_outputs.*/, "rule").split(/[.[]/)[0];
  if (hasSetting(setting))
    return { message, isError: true, cure: { label: "Show the setting", action: () => showSetting(setting) } };
  return { message, isError: true, cure: { label: "Try again", action: retry } };
}

/** @param {Session} session @param {ReplyTurn} turn @param {unknown} error @param {() => unknown} retry @returns {Notice} */
export function explainFailure(session, turn, error, retry) {
  const overflows = error instanceof Problem && error.code === "context_length_exceeded";
  return overflows ? { ...explainOverflow(session, turn, error, retry), isError: true } : explainError(error, retry);
}

/** @param {Session} session @param {ReplyTurn} turn @returns {Notice[]} */
export function explainReport(session, turn) {
  const { report, request } = turn.reply;
  if (!report) return [];
  const again = () => session.regenerate(turn);
  /** @type {Record<string, Notice["cure"]>} */
  const cures = {
    trailing_space: afterSetting(session, "Heal it", ["token_healing", "on"], again),
    constraint_interrupted: afterSetting(session, "Remove the stops", ["stop", ""], again),
  };
  // One notice takes the place of the two about the context, and the reply itself says if it ran out of room.
  const warnings = report.warnings.filter(({ code }) => code !== "prompt_trimmed" && code !== "max_tokens_lowered");
  /** @type {Notice[]} */
  const notices = warnings
    .filter(({ code }) => !(request?.begun && code === "trailing_space")) // the user chose where it ends
    .map(({ code, message }) => ({ message, cure: cures[code] }));
  const { trimmed, limit } = report.context;
  if (trimmed) {
    notices.push({
      message: `The oldest ${trimmed} tokens were left out, so that the rest and a reply fit the context of ${limit}.`,
    });
  }
  return notices;
}
