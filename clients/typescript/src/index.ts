export { Client } from "./client.js";
export { type Code, NoValidCandidateError, ShortlistError } from "./errors.js";
export type { CallOptions, ClientOptions, TlsOptions } from "./options.js";
export { loadTask, type Task } from "./task.js";
