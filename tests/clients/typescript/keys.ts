// Tries keys that JSON cannot carry to the driver, against the server whose address is on stdin.
import assert from "node:assert/strict";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { runInNewContext } from "node:vm";

import { Client, Rejected } from "shortlist-client";
import { z } from "zod";

const [address] = (await json(process.stdin)) as [string];
const client = new Client(address);

class Point {
  constructor(readonly x: number) {}
}

class Secret {
  #value = 1;
  get value() {
    return this.#value;
  }
}

async function vote(...keys: unknown[]) {
  const texts = keys.map((_, place) => String(place));
  const { candidates } = await client.rank("Go", texts, { key: (text) => keys[Number(text)] });
  return candidates.map(({ scores }) => Math.round(scores!.score! * keys.length));
}

// The first two of each row are equal, and each of the others differs from all.
const rows: unknown[][] = [
  [[[1, "a"]], [[1, "a"]], [["a", 1]], [["1", "a"]], [1, "a"], ["1,a"]],
  [{ a: 1, b: [2] }, { b: [2], a: 1 }, { a: 1, b: [3] }, { a: 1, b: [2], c: undefined }],
  [{ a: 1 }, Object.assign(Object.create(null), { a: 1 }), new Map([["a", 1]]), [["a", 1]]],
  [[{ a: new Set([1]) }], runInNewContext("[{ a: new Set([1]) }]"), [{ a: new Set() }]],
  [new Map([[{}, 1], [[], 2]]), new Map([[[], 2], [{}, 1]]), new Map([[{}, 2], [[], 1]])],
  [new Set([[1], [2]]), new Set([[2], [1]]), new Set([[1]]), [[1], [2]]],
  [new Date(1), new Date(1), new Date(2), 1, new Date(1).toJSON()],
  [2n ** 70n, 2n ** 70n, 2n ** 70n + 1n, String(2n ** 70n)],
  [null, null, undefined, "null", Number.NaN, false],
  [[Number.NaN, 0], [Number.NaN, -0], [null, 0], [Infinity, 0]],
  [Buffer.from("ab"), new Uint8Array([97, 98]).buffer, Buffer.from("ac")],
  [new Point(1), new Point(1), new Point(2), { x: 1 }],
  [new URL("a:b"), new URL("a:b"), new URL("a:c")],
];
for (const [place, keys] of rows.entries()) {
  assert.deepEqual(await vote(...keys), keys.map((_, at) => (at < 2 ? 2 : 1)), `row ${place}`);
}
for (const key of [() => 1, Symbol(), [Promise.resolve()], new Set().values(), new Secret()]) {
  await assert.rejects(vote(key), { name: "TypeError", message: /compares by value, not \w+/ });
}

const seen: string[] = [];
const schema = z
  .int()
  .refine((number) => number !== 3, "is three")
  .transform((number) => {
    if (number === 4) throw new Rejected("is four");
    return new Date(number);
  });
const key = async (date: Date) => {
  seen.push(`start ${date.getTime()}`);
  await sleep(1);
  seen.push(`end ${date.getTime()}`);
  return date.getTime() % 2;
};
const { value, candidates } = await client.rank("Go", ["2", "3", "4", "1", "5"], { schema, key });
assert.deepEqual(value, new Date(1));
assert.deepEqual(candidates.map((each) => each.invalidReason), ["", "is three", "is four", "", ""]);
assert.deepEqual(seen, [2, 1, 5].flatMap((number) => [`start ${number}`, `end ${number}`]));

client.close();
console.log('"done"');
