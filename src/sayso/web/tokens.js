// A stream's logprobs, in either of OpenAI's shapes, as { name, text, logprob, alternatives }.
// `name` is the whole token, and `text` what it added: less if it was healed or ends mid-character.

export function chatTokens() {
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  return (choice) =>
    (choice.logprobs?.content ?? []).map((entry) => ({
      name: entry.token,
      text: decoder.decode(Uint8Array.from(entry.bytes), { stream: true }),
      logprob: entry.logprob,
      alternatives: entry.top_logprobs.map(({ token, logprob }) => ({ name: token, logprob })),
    }));
}

export function completionTokens() {
  return ({ text, logprobs }) => {
    const characters = [...text]; // offsets count code points
    const starts = logprobs.text_offset.map((offset) => offset - logprobs.text_offset[0]);
    return logprobs.tokens.map((name, index) => ({
      name,
      text: characters.slice(starts[index], starts[index + 1]).join(""),
      logprob: logprobs.token_logprobs[index],
      alternatives: Object.entries(logprobs.top_logprobs[index])
        .map(([other, logprob]) => ({ name: other, logprob }))
        .sort((a, b) => b.logprob - a.logprob),
    }));
  };
}

export const isPartOfCharacter = ({ name }) => name.startsWith("bytes:\\x");
