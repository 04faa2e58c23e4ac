import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";
import { type ServiceError, status } from "@grpc/grpc-js";

import { type Code, ShortlistError } from "./errors.js";

// These field numbers stand in for generated copies of Google's status and error-detail protos.
const STATUS_DETAILS = 3;
const ANY = { typeUrl: 1, value: 2 };
const BAD_REQUEST_VIOLATIONS = 1;
const VIOLATION_FIELD = 1;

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
