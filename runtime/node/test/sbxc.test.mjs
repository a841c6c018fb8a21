// Run it beside the installed package, in an empty home, with the manual's examples in `$EXAMPLES`.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import { homedir } from "node:os";
import { test } from "node:test";

import { Rule, Sandbox } from "sbxc";

const directory = () => fs.mkdtempSync(`${homedir()}/project-`);
const sandbox = (settings) => new Sandbox("shell", { project: directory(), ...settings });

test("streams, variables and the exit code", async () => {
  const input = randomBytes(1 << 20);
  const ran = await sandbox().run(["sh", "-c", 'cat; echo "$A" >&2; exit 125'], { input, env: { A: "--b=c" } });
  assert.deepEqual([ran.outcome, ran.code, ran.stdout, `${ran.stderr}`], ["exited", 125, input, "--b=c\n"]);
  assert.equal((await sandbox().run(["true"], { input })).code, 0);
});

test("output waits for a reader that comes late", async () => {
  const process = await sandbox().spawn(["echo", "kept"]);
  await process.wait();
  assert.equal(`${await process.stdout.toArray()}`, "kept\n");
});

test("a refusal is no failure", async () => {
  for (const [argv, settings, outcome, message] of [
    [["no-such-program"], {}, "no_such_program", /not found/],
    [["true"], { rules: [new Rule("oops")] }, "refused_by_policy", /oops/],
    [["true"], { within: ["kaibo"] }, "refused_by_policy", /E0012/],
    [["true"], { target: "oops" }, "cannot_start", /oops/],
  ]) {
    await assert.rejects(sandbox(settings).run(argv), { name: "Refused", outcome, message });
  }
  await assert.rejects(sandbox({ binary: "/absent" }).run(["true"]), { code: "ENOENT" });
});

test("a timeout ends all that it started and keeps the output", async () => {
  const ran = await sandbox().run(["sh", "-c", "echo begun; sleep 600 & wait"], { timeout: 1000 });
  assert.deepEqual([ran.outcome, `${ran.stdout}`], ["out_of_time", "begun\n"]);
});

test("a rule's text stays text", async () => {
  const [box, name] = [sandbox(), '~", " ${home}*\n\\é'];
  fs.writeFileSync(`${box.settings.project}/${name}`, "one");
  assert.equal(`${(await box.run(["cat", name])).stdout}`, "one");
  assert.equal((await box.run(["cat", name], { rules: [Rule.deny(name)] })).code, 1);
});

test("a spawned command takes grants and signals", async () => {
  const other = directory();
  fs.writeFileSync(`${other}/file`, "");
  const box = sandbox({ rules: [new Rule(`ask read "${other}"`)] });
  const process = await box.spawn(["sh", "-c", 'read go; test -f "$0/file" && kill $$', other]);
  await assert.rejects(process.allow(Rule.write(other)), { name: "NotGranted", message: /within no/ });
  await process.allow(Rule.read(other));
  process.stdin.end();
  assert.equal((await process.wait()).signal, 15);
  await assert.rejects(process.allow(Rule.read(other)), /ended/);
  const sleeper = await box.spawn(["sleep", "600"]);
  sleeper.kill("SIGKILL");
  assert.equal((await sleeper.wait()).signal, 9);
});

test("a question is answered, and no handler means no", async (context) => {
  const server = http.createServer((_, response) => response.end("page")).listen(0, "127.0.0.1");
  context.after(() => server.close());
  await once(server, "listening");
  const { port } = server.address();
  const box = sandbox({ rules: [new Rule(`ask connect "localhost:${port}"`)] });
  const [argv, events] = [["curl", "-s", `localhost:${port}`], []];
  assert.match((await box.run(argv, { onEvent: ({ event }) => events.push(event) })).warnings[0], /was refused/);
  assert.deepEqual(events, ["started", "warning", "exited"]);
  await assert.rejects(box.run(argv, { onQuestion: () => Promise.reject(new Error("own")) }), /own/);
  assert.equal(`${(await box.run(argv, { onQuestion: async (_, asked) => asked === port })).stdout}`, "page");
});

test("queries", async () => {
  const queries = await sandbox({ rules: [Rule.protect("kept")] }).queries();
  const asked = [["read", "kept"], ["write", "kept"], ["read", `${homedir()}/.ssh`], ["read", "a\0"], ["write", Buffer.of(255)]];
  const answers = await Promise.all(asked.map((it) => queries.ask(...it)));
  queries.close();
  assert.deepEqual(answers.map((it) => it.allowed), [true, false, false, false, true]);
  assert.deepEqual([answers[1].rule, answers[4].path.at(-1)], ['protect "./kept"', 255]);
  await assert.rejects((await sandbox({ rules: [new Rule("oops")] }).queries()).ask("read", "a"), /oops/);
});

test("Zero's launcher in the manual", () => {
  const [cwd, extra] = [directory(), directory()];
  fs.mkdirSync(`${homedir()}/.ssh`, { recursive: true });
  fs.writeFileSync(`${homedir()}/.ssh/id`, "SECRET");
  const zero = (...words) => JSON.parse(spawnSync("node", [`${process.env.EXAMPLES}/zero.mjs`, ...words], { cwd }).stdout);
  assert.equal(zero(`echo one > own; echo two > ${extra}/file; cat own ${extra}/file`, extra).output, "one\ntwo\n");
  for (const script of [`touch ${extra}/file`, "cat ~/.ssh/id", "mkdir .zero"]) assert.equal(zero(script).code, 1);
  assert.match(zero("touch .zero").blocked[0], /protect/);
  assert.equal(zero("true", `${homedir()}/.ssh`).refused, "refused_by_policy");
});
