// The server's routes, at addresses relative to the page so that a proxy may move them.

import { apiKey } from "./store.js";

async function request(path, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if (apiKey.get()) headers.Authorization = `Bearer ${apiKey.get()}`;
  const response = await fetch(path, { ...options, headers }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401) throw new Error("This server needs a valid API key. Enter it in Settings.");
  const body = await response.json().catch(() => ({}));
  throw new Error(body.error?.message ?? `The server answered ${response.status}.`);
}

export async function chatModels() {
  const { data } = await (await request("v1/models")).json();
  return data.filter((model) => model.abilities.includes("completion")).map((model) => model.id);
}

/** The model's recommended sampling, which suits a chat better than OpenAI's defaults. */
export async function recommended(model, signal) {
  const props = await (await request(`props?${new URLSearchParams({ model })}`, { signal })).json();
  const { temperature, top_k, top_p, min_p, repeat_penalty, repeat_last_n } = props.default_generation_settings.params;
  return { temperature, top_k, top_p, min_p, repeat_penalty, repeat_last_n };
}

/** Yields the chunks of a streamed chat completion. */
export async function* streamChat(fields, signal) {
  const body = JSON.stringify({ ...fields, stream: true, stream_options: { include_usage: true } });
  const response = await request("v1/chat/completions", { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let read; !(read = await reader.read()).done; ) {
    const lines = (pending + read.value).split("\n");
    pending = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("The connection closed before the reply ended.");
}
