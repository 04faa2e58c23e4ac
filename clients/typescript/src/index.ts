export type { Answer, Call, Result } from "./answers.js";
export { Client } from "./client.js";
export { type Code, NoValidCandidateError, ShortlistError } from "./errors.js";
export type { CallOptions, ClientOptions, RankOptions, TlsOptions } from "./options.js";
export type { Scorer } from "./scorer.js";
export { loadTask, type Task } from "./task.js";
