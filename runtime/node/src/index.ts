/** Run commands in a sandbox that a short profile describes. */

export { NotGranted, Process, Refused } from "./process.js";
export type { Event, Handlers, Outcome, Refusal, Result } from "./process.js";
export { Queries } from "./queries.js";
export type { Answer } from "./queries.js";
export { Rule } from "./rule.js";
export { Sandbox } from "./sandbox.js";
export type { Options, Output, Settings, Stream } from "./sandbox.js";
