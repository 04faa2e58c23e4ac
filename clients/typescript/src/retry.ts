import { setTimeout as sleep } from "node:timers/promises";

import { ShortlistError } from "./errors.js";

export const DEFAULT_RETRIES = 5;
export const FIRST_BACKOFF_MS = 100;
const MAX_BACKOFF_MS = 2000;

export interface Budget {
  retries: number;
  /** Milliseconds since the epoch, or Infinity. */
  deadline: number;
  signal: AbortSignal | undefined;
}

/**
 * Repeats `attempt` while it fails with UNAVAILABLE. gRPC's own retry policy would stop at five
 * attempts, and at a response's headers rather than at its first message.
 */
export async function retry<T>(budget: Budget, attempt: () => Promise<T>): Promise<T> {
  for (let retried = 0; ; retried++) {
    try {
      return await attempt();
    } catch (error) {
      if (!isUnavailable(error) || retried === budget.retries) throw error;
      const backoff = Math.min(FIRST_BACKOFF_MS * 2 ** retried, MAX_BACKOFF_MS);
      // Jitter keeps the clients of a restarted server from all returning at once.
      await pause((backoff * (1 + Math.random())) / 2, budget, error);
    }
  }
}

export function isUnavailable(error: unknown): error is ShortlistError {
  return error instanceof ShortlistError && error.code === "UNAVAILABLE";
}

export function throwIfAborted(signal: AbortSignal | undefined): void {
  if (signal?.aborted) {
    throw new ShortlistError("CANCELLED", "the call was aborted", { cause: signal.reason });
  }
}

async function pause(ms: number, { deadline, signal }: Budget, cause: ShortlistError) {
  const remaining = Math.max(deadline - Date.now(), 0);
  await sleep(Math.min(ms, remaining), undefined, { signal }).catch(() => throwIfAborted(signal));
  if (remaining <= ms) {
    throw new ShortlistError("DEADLINE_EXCEEDED", "deadline exceeded between retries", { cause });
  }
}
