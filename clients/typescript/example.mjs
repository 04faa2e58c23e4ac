// Classifies a review, and prints the best of four candidates. The first argument is the server's
// address.
import { Client } from "shortlist-client";
import { SelectionMethod } from "shortlist-client/v1";

const client = new Client(process.argv[2]);
const { best } = await client.generate(
  {
    prompt: { case: "text", value: "Review: I loved every page.\nSentiment:\n" },
    n: 4,
    constraint: { kind: { case: "choices", value: { options: ["positive", "negative"] } } },
    selection: { method: SelectionMethod.VOTE },
  },
  { timeoutMs: 60_000 },
);
console.log(`${best.text} (seed ${best.seed})`);
client.close();
