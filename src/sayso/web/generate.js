// One request: stream it into a reply, then show what the server reports.

import { byId } from "./dom.js";
import { clearNotices, explain, notify } from "./notices.js";
import { showReport } from "./report.js";
import { Refusal, chunksOf } from "./server.js";
import { requestFields } from "./settings.js";
import { remember } from "./snippets.js";
import { chatTokens, completionTokens } from "./tokens.js";

const ALTERNATIVES = 8;
const STREAMING = { stream: true, stream_options: { include_usage: true }, return_token_ids: true };

/** A reply that has text already is continued. `messages` is absent for a completion. */
async function requestFor(reply, messages) {
  const fields = await requestFields();
  if (reply.tokens.length) {
    if (fields.structured_outputs) notify("A constraint cannot start in the middle of a reply, so this one goes on without it.");
    delete fields.structured_outputs;
    fields.token_healing = false; // it would take back the token that was picked
  }
  if (!messages) {
    return {
      path: "v1/completions",
      body: { prompt: reply.given + reply.text, ...fields },
      scoring: { logprobs: ALTERNATIVES },
      tokensOf: completionTokens(),
    };
  }
  const begun = { messages: [...messages, { role: "assistant", content: reply.text }], continue_final_message: true };
  return {
    path: "v1/chat/completions",
    body: { ...(reply.tokens.length ? begun : { messages }), ...fields },
    scoring: { logprobs: true, top_logprobs: ALTERNATIVES },
    tokensOf: chatTokens(),
  };
}

function keepingInView(change) {
  const pane = byId("transcript");
  const follows = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 40;
  change();
  if (follows) pane.scrollTop = pane.scrollHeight;
}

export async function generate(reply, messages, { signal, retry, resume }) {
  clearNotices();
  byId("report").hidden = true;
  try {
    const { path, body, scoring, tokensOf } = await requestFor(reply, messages);
    let report, usage, promptIds;
    for await (const chunk of chunksOf(path, { ...body, ...scoring, ...STREAMING }, signal)) {
      for (const choice of chunk.choices) {
        promptIds ??= choice.prompt_token_ids;
        keepingInView(() => tokensOf(choice).forEach((token) => reply.add(token)));
      }
      report ??= chunk.sayso;
      usage ??= chunk.usage;
    }
    remember(path, { ...body, seed: report.seed });
    await showReport(body.model, report, usage.completion_tokens, promptIds);
    for (const warning of report.warnings) explain(warning, { context: report.context, retry });
    if (report.stops[0].cause === "max_tokens") notify("The reply reached max tokens.", { label: "Continue", action: resume });
  } catch (error) {
    if (signal.aborted) notify("Stopped.", { label: "Continue", action: resume });
    else if (error instanceof Refusal) explain(error, { isError: true, retry });
    else notify(`The request failed: ${error.message}`, { isError: true, label: "Try again", action: retry });
  }
}
