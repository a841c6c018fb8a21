import type { Readable } from "node:stream";

/** Calls `take` with each line of JSON. A stream that closes in any way has no more. */
export function readLines<T>(stream: Readable, take: (value: T) => void, end?: () => void): void {
  let rest = "";
  stream.setEncoding("utf8").on("error", () => stream.destroy());
  stream.on("data", (text: string) => {
    const lines = (rest + text).split("\n");
    rest = lines.pop() ?? "";
    lines.forEach((line) => take(JSON.parse(line) as T));
  });
  stream.on("close", () => end?.());
}

/** Pairs each request with the next reply. Once the replies have ended, every request gets `undefined`. */
export class Replies<T> {
  #waiting: ((reply: T | undefined) => void)[] = [];
  #hasEnded = false;

  next(): Promise<T | undefined> {
    return new Promise((resolve) => (this.#hasEnded ? resolve(undefined) : this.#waiting.push(resolve)));
  }

  give(reply: T): void {
    this.#waiting.shift()?.(reply);
  }

  end(): void {
    this.#hasEnded = true;
    this.#waiting.splice(0).forEach((resolve) => resolve(undefined));
  }
}
