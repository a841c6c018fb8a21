import type { ChildProcessWithoutNullStreams } from "node:child_process";
import { text } from "node:stream/consumers";

import { Replies, readLines } from "./lines.js";
import { Refused } from "./process.js";

export interface Answer {
  allowed: boolean;
  reason: string;
  /** Where the path led. It is bytes if it is not UTF-8, and null if no file can have it. */
  path: string | Buffer | null;
  /** The rule that decides. */
  rule: string | null;
}

interface Line {
  allowed: boolean;
  reason?: string;
  error?: string;
  path?: string | { hex: string };
  rule?: string | null;
}

/** Answers about the host's files, from one compile. Call `close` when it is no longer needed. */
export class Queries {
  #child: ChildProcessWithoutNullStreams;
  #replies = new Replies<Line>();
  #errors: Promise<string>;

  /** @internal */
  constructor(child: ChildProcessWithoutNullStreams) {
    [this.#child, this.#errors] = [child, text(child.stderr)];
    // If it has gone, the missing answer says why.
    child.stdin.on("error", () => child.stdin.destroy());
    readLines<Line>(child.stdout, (line) => this.#replies.give(line), () => this.#replies.end());
  }

  /** Throws `Refused` if the profile was rejected. */
  async ask(access: "read" | "write", path: string | Uint8Array): Promise<Answer> {
    this.#child.stdin.write(`${JSON.stringify({ access, path: { hex: Buffer.from(path).toString("hex") } })}\n`);
    const line = await this.#replies.next();
    if (!line) throw new Refused((await this.#errors).trim() || "the queries are closed", "refused_by_policy");
    const led = typeof line.path === "object" ? Buffer.from(line.path.hex, "hex") : (line.path ?? null);
    return { allowed: line.allowed, reason: line.reason ?? line.error ?? "", path: led, rule: line.rule ?? null };
  }

  close(): void {
    this.#child.stdin.end();
  }
}
