// The server's models, and loading one that is not in memory.
/** @import { Head, Model } from "./types.ts" */

import { ask, Problem } from "./server.js";

const POLLING_MS = 500;

/** @type {Model[]} */
export let models = [];
/** Fires "change" when the list has been read again. */
export const catalog = new EventTarget();

/** @param {Model | undefined} model */
export const statusOf = (model) => model?.status?.value ?? "loaded";

/** @param {AbortSignal} [signal] */
export async function refreshModels(signal) {
  models = (await ask("v1/models", undefined, signal)).data;
  catalog.dispatchEvent(new Event("change"));
}

/** @param {Head} head @returns {Model | undefined} */
export const modelFor = ({ settings }) =>
  models.find(({ id }) => id === settings.model) ?? models.find((model) => statusOf(model) === "loaded") ?? models[0];

/** @param {Model} wanted */
async function load(wanted) {
  if (statusOf(wanted) !== "loading") await ask("models/load", { model: wanted.id });
  while (true) {
    await refreshModels();
    const model = models.find(({ id }) => id === wanted.id);
    if (model && statusOf(model) === "loaded") return model;
    if (model?.status?.value !== "loading") {
      throw new Problem({ message: model?.status?.error ?? `${wanted.id} did not load. The server's log says why.` });
    }
    await new Promise((resolve) => setTimeout(resolve, POLLING_MS));
  }
}

/** The conversation's model, once it is loaded. The server may have been restarted with others.
 * @param {Head} head @param {AbortSignal} [signal] It ends the wait. The load goes on, and the list follows it. */
export async function readyModel(head, signal) {
  await refreshModels(signal);
  const wanted = modelFor(head);
  if (!wanted || statusOf(wanted) === "loaded") return wanted;
  /** @type {Promise<never>} */
  const stopped = new Promise((_, reject) => signal?.addEventListener("abort", reject));
  return Promise.race([load(wanted), stopped]);
}

/** @param {Model} model */
export async function unload({ id }) {
  await ask("models/unload", { model: id });
  await refreshModels();
}
