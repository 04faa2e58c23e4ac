// The types of a call's prompt and flat options.
import type { MessageInitShape } from "@bufbuild/protobuf";

import type {
  GenerateRequestSchema,
  MirostatSchema,
  RankerSchema,
  SelectionMethod,
  SlotSchema,
} from "./gen/shortlist/v1/shortlist_pb.js";
import type { CallOptions } from "./options.js";
import type { Schema } from "./schema.js";
import type { Scorer } from "./scorer.js";
import type { Tool, ToolChoice } from "./tools.js";

/** So that `undefined` is allowed under `exactOptionalPropertyTypes` too. */
type Optional<Fields> = { [Name in keyof Fields]?: Fields[Name] | undefined };

type Choices = readonly string[] | Readonly<Record<string, string | null>>;

type Slot =
  | "integer"
  | "number"
  | "text"
  | "verbatim"
  | { regex: string }
  | { choices: Choices }
  | { text: { stop?: readonly string[] } }
  | MessageInitShape<typeof SlotSchema>;

type MessageCall =
  | { id: string; name: string; arguments?: string | object }
  | { id: string; type: "function"; function: { name: string; arguments?: string | object } };

type TextPart =
  | { type: "text" | "input_text" | "output_text"; text: string }
  | { type: "refusal"; refusal: string };

/** One turn of a conversation. The role `developer` means `system`. */
export type Message = { role: string } & Optional<{
  content: string | readonly TextPart[] | null;
  name: string;
  toolCalls: readonly MessageCall[];
  toolCallId: string;
}>;

/** Each has the meaning of the contract's field of the same name. */
export interface FlatOptions<Value, Tools> {
  /** Zod's types `value`, and rejects the candidates that it cannot parse. */
  schema: Schema<Value>;
  regex: string;
  /** The options, or each with what it means. */
  choices: Choices;
  lark: string;
  gbnf: string;
  kbnf: string;
  template: string;
  slots: Readonly<Record<string, Slot>>;
  /** Beside them, `schema` is for an answer that makes no call. */
  tools: Tools & readonly Tool[];
  toolChoice: ToolChoice;
  parallelToolCalls: boolean;
  source: string;
  /** A system message to put first. */
  system: string;
  /** Sends a string as it is, not through the chat template. */
  raw: boolean;
  /** The last message is the assistant's, and the answer goes on from it. */
  continueFinalMessage: boolean;
  describe: boolean;
  n: number;
  maxTokens: number;
  seed: number;
  stop: string | readonly string[];
  tokenLogprobs: boolean;
  topLogprobs: number;
  temperature: number;
  topK: number;
  topP: number;
  minP: number;
  repeatPenalty: number;
  presencePenalty: number;
  frequencyPenalty: number;
  mirostat: MessageInitShape<typeof MirostatSchema>;
  checks: string | readonly string[];
  /** `true` for the server's budget, or a number of tokens. */
  reasoning: boolean | number | { maxTokens?: number | undefined };
  method: Lowercase<Exclude<keyof typeof SelectionMethod, "UNSPECIFIED">> | SelectionMethod;
  top: number;
  prune: boolean;
  answerPath: string;
  targetSurprise: number;
  expression: string;
  distinct: boolean;
  fill: boolean;
  maxSimilarity: number;
  /** By name: a yes-or-no question about each answer. */
  judges: Readonly<Record<string, string>>;
  /** In seconds. */
  timeBudget: number;
  /** An output that is no string is written as JSON. */
  examples: readonly ({ input: string; output: unknown } | readonly [string, unknown])[];
  shots: number;
  /** As a task file has it. */
  ranker: MessageInitShape<typeof RankerSchema>;
}

/** A call's flat options. `Tools` is inferred, and says whether the answer may be calls. */
export interface Options<Value = unknown, Tools = unknown>
  extends CallOptions,
    Optional<FlatOptions<Value, Tools>> {
  /** Ranks the valid answers by their values. It is called once for each different text. */
  scorer?: Scorer<ValueOrCalls<Value, Tools>> | undefined;
}

/** A call to a tool, parsed. Its `id` is in the candidate's `toolCalls`. */
export interface Call<Arguments = Record<string, unknown>> {
  readonly name: string;
  readonly arguments: Arguments;
}

export type ValueOrCalls<Value, Tools> = unknown extends Tools ? Value : Value | Call[];

type Request = MessageInitShape<typeof GenerateRequestSchema>;

/** A request in protobuf-es's shape, in which flat options may stand too. */
export type RequestObject<Value = unknown, Tools = unknown> =
  | Request
  | (Options<Value, Tools> &
      Pick<Request, "sampling" | "constraint" | "selection"> & {
        prompt?: string | readonly Message[] | Request["prompt"];
      });

/** A user's message, a conversation, or a request to add the options to. */
export type Prompt<Value = unknown, Tools = unknown> =
  | string
  | readonly Message[]
  | RequestObject<Value, Tools>;
