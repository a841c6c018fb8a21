import type { ChildProcess } from "node:child_process";
import { constants } from "node:os";
import { PassThrough } from "node:stream";
import type { Duplex, Readable, Writable } from "node:stream";
import { text } from "node:stream/consumers";

import { Replies, readLines } from "./lines.js";
import type { Rule } from "./rule.js";

export type Outcome = "exited" | "signalled" | "out_of_time" | "out_of_memory";
export type Refusal = "refused_by_policy" | "no_such_program" | "not_executable" | "cannot_start";

/** As `sbxc run --status-fd` writes it. */
export type Event =
  | { event: "warning" | "note"; message: string; code?: string; [field: string]: unknown }
  | { event: "refused"; message: string; code?: string; outcome: Refusal }
  | { event: "started"; target: string; run: string }
  | { event: "exited"; outcome: Outcome; code: number | null; signal: number | null };

type Message = { event: "question"; id: number; host: string; port: number } | { event: "error" } | Reply;
type Reply = { event: "granted" } | { event: "not_granted"; message: string };

export interface Handlers {
  onEvent?: (event: Event) => void;
  /** For a connection that an `ask` covers. True grants it for the run; with no handler, the answer is no. */
  onQuestion?: (host: string, port: number) => boolean | Promise<boolean>;
}

/** A command that ran, whatever it exited with. */
export interface Result {
  outcome: Outcome;
  code: number | null;
  signal: number | null;
  events: Event[];
  warnings: string[];
}

/** The command never started. */
export class Refused extends Error {
  override name = "Refused";

  constructor(message: string, readonly outcome: Refusal, readonly events: Event[] = []) {
    super(message);
  }
}

/** The run did not take a rule. */
export class NotGranted extends Error {
  override name = "NotGranted";
}

/** A command that has started. */
export class Process {
  readonly stdin: Writable | null;
  readonly stdout: Readable | null;
  readonly stderr: Readable | null;
  readonly events: Event[] = [];
  id = "";
  target = "";
  #child: ChildProcess;
  #control: Duplex;
  #handlers: Handlers;
  #replies = new Replies<Reply>();
  #errors: unknown[] = [];
  #ended: Promise<unknown>;
  #started: Promise<boolean>;

  private constructor(child: ChildProcess, handlers: Handlers) {
    // Node throws away what is unread when a child exits, and the caller has the streams only later.
    const keep = (stream: Readable | null): Readable | null => stream && stream.pipe(new PassThrough());
    [this.stdin, this.stdout, this.stderr] = [child.stdin, keep(child.stdout), keep(child.stderr)];
    const [status, control] = child.stdio.slice(3) as Duplex[];
    [this.#child, this.#control, this.#handlers] = [child, control, handlers];
    readLines<Message>(control, (message) => void this.#serve(message), () => this.#replies.end());
    this.#started = new Promise((resolve) => {
      const take = (event: Event): void => {
        this.#take(event);
        if (event.event === "started") resolve(true);
      };
      readLines(status, take, () => resolve(false));
    });
    const exit = new Promise((resolve) => child.on("exit", resolve));
    this.#ended = Promise.all([exit, new Promise((resolve) => status.on("close", resolve))]);
  }

  /** @internal `child` has sbxc's status on descriptor 3, and its control socket on 4. */
  static async start(child: ChildProcess, handlers: Handlers): Promise<Process> {
    const process = new Process(child, handlers);
    if (await process.#started) return process;
    const refusals = process.events.filter((event) => event.event === "refused");
    // With no event, sbxc did not understand its flags, and said why on standard error.
    const said = refusals.map((event) => event.message).join("\n") || (process.stderr && (await text(process.stderr)));
    child.stdio.forEach((stream) => stream?.destroy());
    const message = said?.trim() || "sbxc ended before the command started";
    throw new Refused(message, refusals.at(-1)?.outcome ?? "cannot_start", process.events);
  }

  #take(event: Event): void {
    this.events.push(event);
    if (event.event === "started") [this.id, this.target] = [event.run, event.target];
    try {
      this.#handlers.onEvent?.(event);
    } catch (error) {
      this.#errors.push(error);
    }
  }

  async #serve(message: Message): Promise<void> {
    if (message.event === "granted" || message.event === "not_granted") this.#replies.give(message);
    if (message.event !== "question") return;
    let allow = false;
    try {
      allow = (await this.#handlers.onQuestion?.(message.host, message.port)) === true;
    } catch (error) {
      this.#errors.push(error);
    }
    this.#control.write(`${JSON.stringify({ id: message.id, allow })}\n`);
  }

  /** Grants a rule that lies within an `ask` of the profile, or throws `NotGranted`. */
  async allow(rule: Rule): Promise<void> {
    this.#control.write(`${JSON.stringify({ allow: rule.statement })}\n`);
    const reply = await this.#replies.next();
    if (reply?.event !== "granted") throw new NotGranted(reply?.message ?? "the run or its channel has ended");
  }

  /** On Linux, `SIGKILL` ends all that the command started. */
  kill(signal: NodeJS.Signals = "SIGTERM"): void {
    this.#child.kill(signal);
  }

  /** Throws what a handler threw, if one did. */
  async wait(): Promise<Result> {
    await this.#ended;
    if (this.#errors.length > 0) throw this.#errors[0];
    const { events } = this;
    const warnings = events.flatMap((event) => (event.event === "warning" ? [event.message] : []));
    const last = events.at(-1);
    if (last?.event === "exited") return { outcome: last.outcome, code: last.code, signal: last.signal, events, warnings };
    // sbxc itself was killed.
    const { exitCode: code, signalCode } = this.#child;
    const signal = signalCode && constants.signals[signalCode];
    return { outcome: signal ? "signalled" : "exited", code, signal, events, warnings };
  }
}
