import type { MessageInitShape } from "@bufbuild/protobuf";

import { NoValidCandidateError } from "./errors.js";
import {
  type Candidate,
  type CheckConstraintRequestSchema,
  type CheckConstraintResponse,
  type GenerateRequestSchema,
  type GenerateResponse,
  type GetServerInfoResponse,
  type RenderPromptResponse,
  ShortlistService,
  type StreamGenerateResponse,
} from "./gen/shortlist/v1/shortlist_pb.js";
import type { CallOptions, ClientOptions } from "./options.js";
import { onTask } from "./task.js";
import { Transport } from "./transport.js";

const { method } = ShortlistService;

/** A client of Shortlist servers. It connects on first use; calls fail with `ShortlistError`. */
export class Client {
  readonly #transport: Transport;

  /** `address` may list several, with commas: calls take turns at them. */
  constructor(address = "127.0.0.1:50051", options: ClientOptions = {}) {
    this.#transport = new Transport(address, options);
  }

  /** Resolves when every candidate has finished. Throws `NoValidCandidateError` if none is valid. */
  async generate(
    request: MessageInitShape<typeof GenerateRequestSchema>,
    options: CallOptions = {},
  ): Promise<GenerateResponse & { best: Candidate }> {
    const whole = onTask(options.task, request);
    const response = await this.#transport.unary(method.generate, whole, options);
    if (response.best === undefined) throw new NoValidCandidateError(response);
    return { ...response, best: response.best };
  }

  /**
   * Yields the events of one generation. Iterating makes the call, and leaving the loop cancels it.
   * If no candidate is valid, the result event has no `best`.
   */
  stream(
    request: MessageInitShape<typeof GenerateRequestSchema>,
    options: CallOptions = {},
  ): AsyncIterableIterator<StreamGenerateResponse> {
    return this.#transport.stream(method.streamGenerate, onTask(options.task, request), options);
  }

  /** What the model would read for this request, and how many tokens that is. */
  renderPrompt(
    request: MessageInitShape<typeof GenerateRequestSchema>,
    options: CallOptions = {},
  ): Promise<RenderPromptResponse> {
    return this.#transport.unary(method.renderPrompt, onTask(options.task, request), options);
  }

  /** Compiles a constraint without generating, and says what no mask enforces. */
  checkConstraint(
    request: MessageInitShape<typeof CheckConstraintRequestSchema>,
    options: CallOptions = {},
  ): Promise<CheckConstraintResponse> {
    return this.#transport.unary(method.checkConstraint, request, options);
  }

  /** Describes the model, the limits and the defaults. */
  serverInfo(options: CallOptions = {}): Promise<GetServerInfoResponse> {
    return this.#transport.unary(method.getServerInfo, {}, options);
  }

  /** Releases the connections. An idle client does not keep the process alive. */
  close(): void {
    this.#transport.close();
  }
}
