// Classifies a review, and prints the best of four candidates. The first argument is the server's
// address.
import { Client } from "shortlist-client";

const client = new Client(process.argv[2]);
const { best } = await client.generate("Review: I loved every page.\nSentiment:", {
  choices: ["positive", "negative"],
  n: 4,
  method: "vote",
  timeoutMs: 60_000,
});
console.log(`${best.text} (seed ${best.seed})`);
client.close();
