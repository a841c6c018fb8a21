/** An escaped character is never `~`, `${`, a glob or the end of the string. */
function quoting(keywords: string): (text: string | Uint8Array) => Rule {
  const escape = (byte: string): string => `\\x${byte.charCodeAt(0).toString(16).padStart(2, "0")}`;
  return (text) => new Rule(`${keywords} "${Buffer.from(text).toString("latin1").replace(/[^\w/.:@+= -]/g, escape)}"`);
}

/** One statement. `new Rule(text)` is syntax; `Rule.read(path)` and the like take any text, which stays text. */
export class Rule {
  static readonly read = quoting("read");
  static readonly write = quoting("write");
  static readonly protect = quoting("protect");
  static readonly deny = quoting("deny");
  static readonly connect = quoting("connect");

  constructor(readonly statement: string) {}
}
