export { Client } from "./client.js";
export { type Code, NoValidCandidateError, Rejected, ShortlistError } from "./errors.js";
export type { Call, Key, Message, Options, Prompt, Scorer } from "./options.js";
export type { CallOptions, ClientOptions, TlsOptions } from "./options.js";
export type { Answer, Result } from "./plan.js";
export type { Schema } from "./schema.js";
export type { PartialAnswer, Stream } from "./stream.js";
export { loadTask, type Task } from "./task.js";
export type { Tool } from "./tools.js";
