// The errors of a call.
import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { type ServiceError, status } from "@grpc/grpc-js";

import type { GenerateResponse } from "./gen/shortlist/v1/shortlist_pb.js";

// These field numbers stand in for generated copies of Google's status and error-detail protos.
const STATUS_DETAILS = 3;
const ANY = { typeUrl: 1, value: 2 };
const BAD_REQUEST_VIOLATIONS = 1;
const VIOLATION_FIELD = 1;

/** The canonical name of a gRPC status other than OK. */
export type Code = Exclude<keyof typeof status, "OK">;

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

/** The call succeeded, but every candidate was invalid. */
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

/** Throw it in a key or a scorer to make an answer invalid. Its message becomes the reason. */
export class Rejected extends Error {
  override readonly name = "Rejected";
}

/** Throws the error for an option that cannot be sent, in the form of the server's refusals. */
export function refuse(field: string, problem: string, cause?: unknown): never {
  throw new ShortlistError("INVALID_ARGUMENT", `${field}: ${problem}`, { field, cause });
}

export function fromStatus(error: ServiceError): ShortlistError {
  const code = (status[error.code] ?? "UNKNOWN") as Code;
  const [richStatus] = error.metadata.get("grpc-status-details-bin");
  const field = richStatus instanceof Buffer ? refusedField(richStatus) : "";
  return new ShortlistError(code, error.details, { field, cause: error });
}

/** The first field that a google.rpc.BadRequest names in an encoded google.rpc.Status, or "". */
function refusedField(richStatus: Buffer): string {
  try {
    const [field] = valuesOf(richStatus, STATUS_DETAILS)
      .filter((any) => valuesOf(any, ANY.typeUrl)[0]?.toString().endsWith("/google.rpc.BadRequest"))
      .flatMap((any) => valuesOf(any, ANY.value))
      .flatMap((badRequest) => valuesOf(badRequest, BAD_REQUEST_VIOLATIONS))
      .flatMap((violation) => valuesOf(violation, VIOLATION_FIELD));
    return field?.toString() ?? "";
  } catch {
    // A malformed detail must not hide the status that it came with.
    return "";
  }
}

/** Every value of one length-delimited field of an encoded message. */
function valuesOf(message: Buffer, fieldNumber: number): Buffer[] {
  const values = [];
  const reader = new BinaryReader(message);
  while (reader.pos < reader.len) {
    const [number, type] = reader.tag();
    if (number === fieldNumber && type === WireType.LengthDelimited) {
      values.push(Buffer.from(reader.bytes()));
    } else {
      reader.skip(type, number);
    }
  }
  return values;
}
