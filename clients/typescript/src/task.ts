// Reads the task file that `shortlist fit` writes, and merges a request into it.
import { readFile } from "node:fs/promises";

import { clone, fromJson, merge } from "@bufbuild/protobuf";
import { reflect } from "@bufbuild/protobuf/reflect";

import { ShortlistError } from "./errors.js";
import { type GenerateRequest, GenerateRequestSchema } from "./gen/shortlist/v1/shortlist_pb.js";

const VERSION = 2;

/** What `shortlist fit` wrote: a request that lacks only the user's message. */
export interface Task {
  readonly request: GenerateRequest;
}

/** Reads a task file. Throws `ShortlistError` if it is missing, damaged or too new. */
export async function loadTask(path: string | URL): Promise<Task> {
  const refusal = (problem: string, cause?: unknown) => {
    const detail = cause instanceof Error ? `: ${cause.message}` : "";
    const message = `task: ${path} ${problem}${detail}`;
    return new ShortlistError("INVALID_ARGUMENT", message, { field: "task", cause });
  };
  const bytes = await readFile(path).catch((error: unknown) => {
    throw refusal("cannot be read", error);
  });
  let version, request;
  try {
    ({ version, request } = JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(bytes)));
  } catch (error) {
    throw refusal("is damaged, or is not a task file", error);
  }
  if (version > VERSION) {
    throw refusal(`has version ${version}, and this Shortlist reads ${VERSION}: upgrade`);
  }
  if (![1, VERSION].includes(version) || request === undefined) {
    throw refusal("is not a task file, which has a `version` and a `request`");
  }
  try {
    return { request: fromJson(GenerateRequestSchema, request) };
  } catch (error) {
    throw refusal("is damaged, or is from a newer Shortlist", error);
  }
}

/** Merges as protobuf does, but a list, constraint, ranker or system message replaces the task's. */
export function mergedWithTask(task: Task | undefined, own: GenerateRequest): GenerateRequest {
  if (task === undefined) return own;
  const merged = clone(GenerateRequestSchema, task.request);
  const theirs = reflect(GenerateRequestSchema, merged);
  const ours = reflect(GenerateRequestSchema, own);
  for (const field of ours.fields) {
    if (["list", "map"].includes(field.fieldKind) && ours.isSet(field)) theirs.clear(field);
  }
  if (merged.constraint && own.constraint?.kind.case) merged.constraint.kind = { case: undefined };
  if (merged.selection && own.selection?.ranker) merged.selection.ranker = undefined;
  if (own.prompt.case === "chat" && own.prompt.value.messages[0]?.role === "system") {
    if (merged.prompt.case === "chat") merged.prompt.value.messages = [];
  }
  merge(GenerateRequestSchema, merged, own);
  return merged;
}
