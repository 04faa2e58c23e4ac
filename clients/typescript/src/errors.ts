import type { GenerateResponse } from "./gen/shortlist/v1/shortlist_pb.js";

/** The canonical name of a gRPC status other than OK. */
export type Code =
  | "CANCELLED"
  | "UNKNOWN"
  | "INVALID_ARGUMENT"
  | "DEADLINE_EXCEEDED"
  | "NOT_FOUND"
  | "ALREADY_EXISTS"
  | "PERMISSION_DENIED"
  | "RESOURCE_EXHAUSTED"
  | "FAILED_PRECONDITION"
  | "ABORTED"
  | "OUT_OF_RANGE"
  | "UNIMPLEMENTED"
  | "INTERNAL"
  | "UNAVAILABLE"
  | "DATA_LOSS"
  | "UNAUTHENTICATED";

/** A call that failed. `message` is the status message, as the server or the transport wrote it. */
export class ShortlistError extends Error {
  override readonly name = "ShortlistError";
  readonly code: Code;
  /** The request's field that the server refused, or "" if it named none. */
  readonly field: string;

  constructor(code: Code, message: string, options: { field?: string; cause?: unknown } = {}) {
    super(message, options);
    this.code = code;
    this.field = options.field ?? "";
  }
}

/** A `generate` that ran to its end with every candidate invalid. */
export class NoValidCandidateError extends Error {
  override readonly name = "NoValidCandidateError";
  /** Each candidate's `invalidReason`, by index. */
  readonly reasons: string[];
  /** The whole response, with the invalid candidates. */
  readonly response: GenerateResponse;

  constructor(response: GenerateResponse) {
    const reasons = response.candidates.map((candidate) => candidate.invalidReason);
    super(`no valid candidate: ${reasons.join("; ")}`);
    this.reasons = reasons;
    this.response = response;
  }
}

/** For what cannot be sent. The message has the form of the server's own refusals. */
export function refuse(field: string, problem: string, cause?: unknown): never {
  throw new ShortlistError("INVALID_ARGUMENT", `${field}: ${problem}`, { field, cause });
}
