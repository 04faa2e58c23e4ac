// Where each flat option goes in a request, and how the contract spells its shorthands.
import { refuse } from "./errors.js";
import { type Fields, isAbsent, isObject, mustBe } from "./fields.js";
import {
  SamplingSchema,
  SelectionMethodSchema,
  SelectionSchema,
} from "./gen/shortlist/v1/shortlist_pb.js";
import { jsonText, schemaText } from "./schema.js";

/** The options that are fields of the request itself. */
export const OWN_FIELDS = [
  ...["n", "maxTokens", "seed", "stop", "tokenLogprobs", "topLogprobs", "source", "checks"],
  ...["reasoning", "examples", "shots", "judges", "timeBudget"],
];

/** For each option that sets one field: the keys that lead to it. */
export const PATHS = new Map<string, string[]>([
  ...under([], OWN_FIELDS),
  ...under(["sampling"], Object.keys(SamplingSchema.field)),
  ...under(["selection"], Object.keys(SelectionSchema.field)),
  ...under(["constraint"], ["regex", "choices", "lark", "gbnf", "kbnf", "describe"]),
  ["continueFinalMessage", ["chat", "continueFinalMessage"]],
  ["schema", ["constraint", "jsonSchema"]],
  ["template", ["constraint", "template", "format"]],
  ["slots", ["constraint", "template", "slots"]],
]);

/** The part of a request that this option stands for. */
export function inFull(name: string, value: unknown): Fields {
  const nest = (inner: unknown, key: string) => ({ [key]: inner });
  return PATHS.get(name)?.reduceRight(nest, spelledOut(name, value)) as Fields;
}

function under(parents: string[], names: string[]): [string, string[]][] {
  return names.map((name) => [name, [...parents, name]]);
}

function spelledOut(name: string, value: unknown): unknown {
  switch (name) {
    case "schema":
      return schemaText(value, "constraint.json_schema");
    case "stop":
    case "checks":
      return typeof value === "string" ? [value] : value;
    case "reasoning":
      if (typeof value === "boolean") return value ? {} : undefined;
      if (typeof value === "number") return { maxTokens: value };
      return isObject(value) ? value : refuse(name, mustBe("true, false or a number", value));
    case "method":
      return typeof value === "string" ? methodNamed(value) : value;
    case "choices":
      return choicesOf(value);
    case "slots":
      if (!isObject(value)) return value;
      return Object.fromEntries(Object.entries(value).map(([key, slot]) => [key, slotOf(slot)]));
    case "examples":
      return Array.isArray(value) ? value.map(exampleOf) : value;
    default:
      return value;
  }
}

function methodNamed(name: string): number {
  const { values } = SelectionMethodSchema;
  const found = values.find((each) => each.localName === name.toUpperCase().replaceAll("-", "_"));
  const known = values.slice(1).map((each) => each.localName.toLowerCase());
  const problem = `is ${JSON.stringify(name)}; it must be one of ${known.join(", ")}`;
  return found?.number ?? refuse("selection.method", problem);
}

function choicesOf(choices: unknown): Fields {
  if (!isObject(choices)) return { options: choices };
  const meanings = Object.entries(choices).filter(([, meaning]) => !isAbsent(meaning));
  return { options: Object.keys(choices), descriptions: Object.fromEntries(meanings) };
}

function slotOf(slot: unknown): unknown {
  if (typeof slot === "string") return { [slot]: {} };
  if (!isObject(slot) || isAbsent(slot.choices)) return slot;
  const isInFull = isObject(slot.choices) && Array.isArray(slot.choices.options);
  return isInFull ? slot : { ...slot, choices: choicesOf(slot.choices) };
}

function exampleOf(given: unknown, place: number): Fields {
  const isPair = Array.isArray(given) && given.length === 2;
  const example = isPair ? { input: given[0], output: given[1] } : given;
  if (!isObject(example) || typeof example.input !== "string" || example.output === undefined) {
    refuse(`examples[${place}]`, "must have an `input`, which is a string, and an `output`");
  }
  const { output } = example;
  if (typeof output === "string") return example;
  return { ...example, output: jsonText(output, `examples[${place}].output`) };
}
