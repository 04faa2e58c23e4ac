// What must compile, and what must not. It is never run.
import { type Call, type CallOptions, Client, type Message } from "shortlist-client";
import {
  type Candidate,
  type GenerateRequest,
  type GenerateResponse,
  SelectionMethod,
  type StreamGenerateResponse,
} from "shortlist-client/v1";
import { z } from "zod";

declare const client: Client;
const schema = z.object({ city: z.string(), nights: z.string().transform(Number) });
type Trip = { city: string; nights: number };

const { value, top } = await client.generate("Go", { schema, scorer: (trip) => trip.nights });
[value, top[0]!.value] satisfies Trip[];
(await client.generate({ prompt: "Go", schema, maxTokens: 9 })).value satisfies Trip;
(await client.rank([{ role: "user", content: "Go" }], ["a"], { schema })).value satisfies Trip;
(await client.stream("Go", { schema }).answer()).value satisfies Trip;
(await client.generate<Trip>("Go", { schema: { type: "object" } })).value satisfies Trip;
client.generate("Go", { schema, key: async (trip) => [trip.city, trip.nights satisfies number] });
// @ts-expect-error: a key gets the schema's type.
client.generate("Go", { schema, key: (trip) => trip.town });
// @ts-expect-error: the schema has no such key.
value.town;
// @ts-expect-error: it is what the transform gives.
value.nights satisfies string;
// @ts-expect-error: nothing says what a plain JSON Schema gives.
(await client.generate("Go", { schema: { type: "object" } })).value.city;

for await (const partial of client.stream("Go", { schema }).partials()) {
  if (partial.final) partial.value satisfies Trip;
  // @ts-expect-error: only the last has been validated.
  else partial.value satisfies Trip;
}

const extracted = await client.extract("Go", { schema, onProgress: (done, of) => done / of });
extracted.value satisfies Trip;
"Go".slice(...extracted.spans["/city"]![0]!);
// @ts-expect-error: there is one merged answer.
client.extract("Go", { schema, scorer: () => 1 });

const either = await client.generate("Go", { schema, tools: [{ name: "a", parameters: schema }] });
either.value satisfies Trip | Call[];
// @ts-expect-error: it may be calls.
either.value satisfies Trip;
({ role: "assistant", content: either.text, toolCalls: either.best.toolCalls }) satisfies Message;

// @ts-expect-error: no such option.
client.generate("Go", { maxToken: 2 });
// @ts-expect-error: nor inside a request.
client.generate({ prompt: "Go", regexp: "a" });
// @ts-expect-error: no such method.
client.generate("Go", { method: "best" });
// @ts-expect-error: no such slot.
client.generate("Go", { template: "{a}", slots: { a: "string" } });

(await client.embed(["a"], { model: "a", truncate: true })).vectors satisfies number[][];
(await client.rerank("a", ["b"], { timeoutMs: 9 })).top[0]!.text satisfies string;
client.generate("Go", { escalate: "a", judgeModel: "b", method: "relevance", reranker: "c" });
client.generate({ prompt: "Go", model: "a", escalate: { model: "b", below: 0.5 }, encoder: "c" });
// @ts-expect-error: it takes a list of texts.
client.embed("a");
// @ts-expect-error: a confidence needs a model to escalate to.
client.generate("Go", { escalate: { below: 0.5 } });

// Programs that know only requests in the generated shape.
declare const request: GenerateRequest;
declare const options: CallOptions;
(await client.generate(request, options)) satisfies GenerateResponse & { best: Candidate };
client.stream({ ...request, n: 2 }) satisfies AsyncIterableIterator<StreamGenerateResponse>;
client.serverInfo(options);
client.checkConstraint({ constraint: { kind: { case: "regex", value: "a" } }, source: "a" }, options);
client.generate({
  prompt: { case: "chat", value: { messages: [{ role: "user", content: "Go" }] } },
  reasoning: { maxTokens: 9 },
  selection: { method: SelectionMethod.VOTE },
});
