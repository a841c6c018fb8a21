import { spawn } from "node:child_process";
import { once } from "node:events";
import type { Readable, Stream as NodeStream } from "node:stream";
import { buffer } from "node:stream/consumers";

import { Process } from "./process.js";
import type { Handlers, Result } from "./process.js";
import { Queries } from "./queries.js";
import { Rule } from "./rule.js";

/** Each field is the flag of `sbxc run` that has its name; `params` is `--set`, and `rules` is `--with`. */
export interface Settings {
  project?: string;
  params?: Record<string, string>;
  rules?: Rule[];
  within?: string[];
  target?: "native" | "bwrap" | "landlock" | "seatbelt";
  log?: string;
  /** The default is `sbxc` on `PATH`. */
  binary?: string;
}

/** For one command. */
export interface Options extends Handlers {
  rules?: Rule[];
  env?: Record<string, string>;
  cwd?: string;
  /** In milliseconds. */
  timeout?: number;
}

/** As for `child_process.spawn`. */
export type Stream = "pipe" | "inherit" | "ignore" | number | NodeStream;

export interface Output extends Result {
  stdout: Buffer;
  stderr: Buffer;
}

function flags(name: string, ...values: (string | undefined)[]): string[] {
  return values.flatMap((value) => (value === undefined ? [] : [`--${name}=${value}`]));
}

function assignments(flag: string, values: Record<string, string> = {}): string[] {
  if (Object.keys(values).some((name) => !name || name.includes("="))) {
    throw new TypeError(`a name for --${flag} is empty or holds \`=\``);
  }
  return flags(flag, ...Object.entries(values).map((pair) => pair.join("=")));
}

/** A profile with its settings. Each command compiles it anew. */
export class Sandbox {
  constructor(readonly profile: string, readonly settings: Settings = {}) {}

  #words(verb: string, more: Rule[] = []): string[] {
    const { project, params, rules = [], within = [] } = this.settings;
    return [
      verb,
      this.profile.startsWith("-") ? `./${this.profile}` : this.profile,
      ...flags("project", project),
      ...assignments("set", params),
      ...flags("with", ...[...rules, ...more].map((rule) => rule.statement)),
      ...flags("within", ...within),
    ];
  }

  /** Resolves once the command has started, or throws `Refused`. The streams are pipes unless they are set. */
  async spawn(argv: string[], options: Options & { stdio?: [Stream, Stream, Stream] } = {}): Promise<Process> {
    const { rules = [], env, cwd, timeout, stdio = ["pipe", "pipe", "pipe"] } = options;
    const { binary = "sbxc", target, log } = this.settings;
    const limit = timeout === undefined ? [] : [new Rule(`limit time "${Math.max(1, Math.ceil(timeout))}ms"`)];
    const words = [
      ...this.#words("run", [...rules, ...limit]),
      ...[flags("target", target), flags("log", log), flags("chdir", cwd), assignments("env", env)].flat(),
      ...["--status-fd=3", "--control-fd=4", "--quiet", "--", ...argv],
    ];
    const child = spawn(binary, words, { stdio: [...stdio, "pipe", "pipe"] });
    await once(child, "spawn");
    return Process.start(child, options);
  }

  /** Runs the command to its end, and collects what it prints. */
  async run(argv: string[], options: Options & { input?: string | Uint8Array } = {}): Promise<Output> {
    const process = await this.spawn(argv, options);
    // A command need not read all of its input.
    process.stdin?.on("error", () => process.stdin?.destroy()).end(options.input);
    const [stdout, stderr] = await Promise.all([process.stdout, process.stderr].map((it) => buffer(it as Readable)));
    return { ...(await process.wait()), stdout, stderr };
  }

  async queries(): Promise<Queries> {
    const child = spawn(this.settings.binary ?? "sbxc", this.#words("query"));
    await once(child, "spawn");
    return new Queries(child);
  }
}
