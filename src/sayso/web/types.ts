// What the page stores, and what it reads from the server. Only the type checker loads this file.

/** The stored form, version 1. Later releases must open it: see archive.js before changing it. */
export interface Head {
  id: string;
  title: string;
  mode: "chat" | "completion";
  updated: number;
  draft: string;
  /** Data URLs, which go with the draft. */
  draftImages?: string[];
  editing: { turn: string; text: string } | null;
  /** As typed, by the name of the control. One that is absent or blank has its default. */
  settings: Record<string, string>;
  biases: { word: string; amount: string }[];
}

export interface Conversation extends Head {
  /** A tree. A parent comes before its children. */
  turns: Turn[];
}

export interface Turn {
  id: string;
  parent: string | null;
  created: number;
  /** Among siblings, the one that was visited last is shown. */
  visited: number;
  role: "user" | "assistant" | "tool";
  text: string;
  /** Data URLs, which the model sees before the text. */
  images?: string[];
  /** Of a tool's result: the call that it answers. */
  callId?: string;
  reply?: Reply;
}

export type ReplyTurn = Turn & { reply: Reply };

export interface Reply {
  /** A reply is stored as "stopped" while it is written, which is right if the page closes. */
  state: "done" | "stopped" | "failed" | "edited";
  /** The prompt of a completion. */
  given: string;
  reasoning: string;
  calls: { id: string; name: string; arguments: string }[];
  /** All that the model wrote, with any reasoning and calls. */
  tokens: Token[];
  request: Request | null;
  report: Report | null;
}

/** The last request for a reply, less the earlier turns, which the tree has. */
export interface Request {
  fields: Fields;
  system: string;
  /** The text that the reply had already. */
  begun: string;
}

export interface Alternative {
  name: string;
  logprob: number;
}

/** `name` is the whole token, and `text` what it added: less if it was healed or ends mid-character. */
export interface Token extends Alternative {
  text: string;
  alternatives: Alternative[];
  isPicked?: boolean;
}

export interface Report extends ServerReport {
  generated: number;
  /** The end of the prompt. */
  promptIds: number[];
}

// The rest is not stored.

export interface Fields {
  model?: string;
  max_tokens?: number;
  [name: string]: unknown;
}

export interface ServerReport {
  seed: number;
  context: { limit: number; prompt: number; reused: number; processed: number; trimmed: number };
  stops: { cause: string }[];
  timings: { queue_ms: number; prompt_ms: number; generation_ms: number };
  warnings: { code: string; message: string }[];
}

export interface Model {
  id: string;
  max_model_len?: number | null;
  recommended_sampling?: Record<string, unknown>;
  request_defaults?: Record<string, unknown>;
  status?: { value: string; progress?: number; failed?: boolean; error?: string };
}

export interface Piece {
  id: number;
  piece: string | number[];
}

export interface Progress {
  total: number;
  processed: number;
}

export interface ChatLogprob {
  token: string;
  logprob: number;
  bytes: number[];
  top_logprobs: ChatLogprob[];
}

export interface CompletionLogprobs {
  tokens: string[];
  token_logprobs: number[];
  top_logprobs: Record<string, number>[];
  text_offset: number[];
}

export interface Choice {
  text?: string;
  delta?: {
    content?: string | null;
    reasoning_content?: string;
    tool_calls?: { index: number; id?: string; function: { name?: string; arguments: string } }[];
  };
  logprobs: { content: ChatLogprob[] } | CompletionLogprobs | null;
  prompt_token_ids?: number[];
}

export interface Chunk {
  choices: Choice[];
  prompt_token_ids?: number[];
  prompt_progress?: Progress;
  sayso?: ServerReport;
  usage?: { completion_tokens: number } | null;
}

export interface Notice {
  message: string;
  isError?: boolean;
  cure?: { label: string; action: () => unknown };
}

declare global {
  const temml: typeof import("temml").default;
}
