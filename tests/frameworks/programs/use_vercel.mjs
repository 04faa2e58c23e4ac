import assert from "node:assert/strict";

import { openai } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateObject, generateText, Output, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const schema = z.object({ city: z.string() });
const baseURL = process.env.OPENAI_BASE_URL;
const compatible = createOpenAICompatible({ name: "any", baseURL, supportsStructuredOutputs: true });

for (const model of [openai("any"), openai.chat("any"), compatible("any")]) {
  const asked = { model, prompt: "?" };
  assert.deepEqual((await generateObject({ ...asked, schema })).object, { city: "Oslo" });
  const output = Output.object({ schema });
  assert.deepEqual(await streamText({ ...asked, output }).output, { city: "Oslo" });

  const cities = [];
  const execute = async ({ city }) => (cities.push(city), "Rain");
  const agent = { ...asked, tools: { weather: tool({ inputSchema: schema, execute }) } };
  const first = await generateText({ ...agent, stopWhen: stepCountIs(3) });
  assert.equal(first.text, "It rains.");
  assert.equal(await streamText({ ...agent, stopWhen: stepCountIs(3) }).text, "It rains.");
  assert.deepEqual(cities, ["Oslo", "Oslo"]);

  const cut = streamText({ ...agent, maxOutputTokens: 62 });
  assert.equal(await cut.finishReason, "length");
  assert.equal(cities.length, 2);

  const question = { role: "user", content: "?" };
  const later = { model, messages: [question, ...first.response.messages, question] };
  const providerOptions = { openai: { store: false } };
  assert.equal((await generateText({ ...later, providerOptions })).text, "Hello.");
}
