// Uses Zod, and what else JSON cannot carry to the driver, against the server whose address is on
// stdin. Its model prefers Bern or a key that no schema declares, then Oslo, and last Rome.
import assert from "node:assert/strict";
import { json } from "node:stream/consumers";

import { Client, type ClientOptions, NoValidCandidateError, type Options } from "shortlist-client";
import { z } from "zod";
import * as mini from "zod/mini";
import { z as z3 } from "zod/v3";

const [address] = (await json(process.stdin)) as [string];
const client = new Client(address);
const prompt = "Oslo or Rome";
const pool = { n: 24, seed: 1, temperature: 1, method: "vote" } as const;
const city = z.string().meta({ "x-verbatim": true }).describe("Where to go");
const Trip = z.object({ city, nights: z.int().min(1) });
const notOslo = city.refine(async (name) => name !== "Oslo", "is too cold");

const plain = await client.generate(prompt, { schema: Trip, ...pool });
assert.deepEqual(JSON.parse(plain.text), { city: "Oslo", nights: 1 });
assert.deepEqual([plain.value, plain.seed], [{ city: "Oslo", nights: 1 }, 1]);
assert.ok(plain.candidates.every(({ text }) => !/more|Bern/.test(text)));
assert.match((await client.generate(prompt, { schema: z.object({}), seed: 1 })).text, /^\{\s*\}$/);
assert.match((await client.renderPrompt(prompt, { schema: Trip })).text, /Where to go/);

const Rich = z.object({
  note: z.string().optional(),
  guests: z.int().default(2),
  city: z.enum(["Oslo", "Rome"]).nullable(),
  nights: z.int().transform((nights) => new Date(nights)),
});
const rich = await client.generate({ prompt, schema: Rich, ...pool });
assert.deepEqual(rich.value, { city: "Oslo", nights: new Date(1), guests: 2 });
assert.deepEqual((await client.checkConstraint({ schema: Rich })).checkedAfterwards, []);

const Warm = Trip.extend({ city: notOslo });
const warm = await client.generate(prompt, { schema: Warm, top: 1, ...pool });
assert.deepEqual([warm.value.city, warm.top.length], ["Rome", 1]);
assert.equal(warm.candidates[plain.best.index]?.invalidReason, "/city: is too cold");
for (const early of [{}, { fill: true }, { prune: true, method: "logprob" } as const]) {
  const { top, warnings } = await client.generate(prompt, { schema: Warm, top: 3, ...pool, ...early });
  assert.deepEqual([top.map(({ value }) => value.city), warnings], [["Rome", "Rome", "Rome"], []]);
}
await assert.rejects(
  client.rank(prompt, [plain.text], { schema: Warm }),
  (error) => error instanceof NoValidCandidateError && error.reasons[0] === "/city: is too cold",
);
const sampled = await client.generate(prompt, { schema: Warm });
assert.deepEqual([sampled.value.city, sampled.candidates.length, sampled.seed], ["Rome", 4, 0]);
const Crashing = Trip.refine(({ city }) => city === "Oslo" || assert.fail("crashed"));
const spared = await client.generate(prompt, { schema: Crashing, ...pool });
assert.match(spared.candidates[warm.best.index]?.invalidReason ?? "", /validator threw.*crashed/);
await assert.rejects(client.rank(prompt, [warm.text], { schema: Crashing }), /crashed/);

const scored: Date[] = [];
const scorer = ({ nights }: z.output<typeof Rich>) => scored.push(nights) && nights.getTime();
const stream = client.stream(prompt, { schema: Rich, scorer, ...pool });
const items = [];
for await (const partial of stream.partials()) items.push(partial);
const { value, text, best, warnings } = await stream.answer();
assert.deepEqual(items.at(-1), { value, text, index: best.index, final: true, warnings });
assert.deepEqual([value.nights, scored], [new Date(2), [new Date(1), new Date(2)]]);
await assert.rejects(stream.partials().next(), /needs every delta/);

const parameters = z.object({ city: notOslo.transform((name) => name.toUpperCase()) });
const tools = [{ name: "weather", parameters }];
const called = await client.generate(prompt, { tools, toolChoice: "required", ...pool });
assert.deepEqual(called.value, [{ name: "weather", arguments: { city: "ROME" } }]);

const boundless = z.number().min(-Infinity).max(Infinity).default(Number.NaN);
await client.checkConstraint({ schema: z.object({ boundless, odd: z.literal([1, Infinity]) }) });
await client.checkConstraint({ schema: { type: "number", maximum: Infinity } });

const local = z.object({ at: z.iso.datetime({ local: true }) });
const booked = await client.generate(prompt, { schema: local, seed: 1 });
assert.equal(booked.value.at, "2027-01-05T09:30:00");

const Mini = mini.object({ city: mini.literal("Rome"), nights: mini.int() });
const wrapped = await client.generate(prompt, { schema: z.toJSONSchema(Mini), ...pool });
assert.deepEqual(wrapped.value, { city: "Rome", nights: 2 });

const refusals: [object, RegExp][] = [
  [{ schema: z3.object({}) }, /json_schema: is a zod schema that cannot give .* Zod 4/],
  [{ schema: Mini }, /z\.toJSONSchema/],
  [{ schema: z.date() }, /json_schema: has no JSON Schema: Date/],
  [{ schema: Trip.shape }, /json_schema: is not JSON: city is a ZodString/],
  [{ schema: z.string }, /json_schema: must be a Zod schema or a JSON Schema, not function/],
  [{ regex: /yes|no/ }, /constraint\.regex: must be a string, not RegExp/],
];
for (const [options, message] of refusals) {
  const refusal = { code: "INVALID_ARGUMENT", message };
  await assert.rejects(client.generate(prompt, options as Options), refusal);
  await assert.rejects(client.stream(prompt, options as Options).next(), refusal);
}
await assert.rejects(client.rank(prompt, "a" as never), { field: "texts" });
await assert.rejects(client.serverInfo({ timeout: 1 } as never), { field: "timeout" });
await assert.rejects(client.embed(["a"], { texts: ["b"] } as never), { field: "texts" });
await assert.rejects(client.checkConstraint({ regexp: "a" } as never), { field: "regexp" });

const badSettings: [object, RegExp][] = [
  [{ timeoutMs: 1 }, /^timeoutMs is not an option/],
  [{ token: 1 }, /^token must be a string, not number/],
  [{ tls: { caFile: "ca.pem" } }, /^tls\.caFile is not an option/],
  [{ tls: "true" }, /^tls must be true, false or an object/],
];
for (const [options, message] of badSettings) {
  assert.throws(() => new Client(address, options as ClientOptions), { name: "TypeError", message });
}

client.close();
console.log('"done"');
