"""Run it with the installed package, in an empty home, with the manual's examples in `$EXAMPLES`."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from subprocess import PIPE

import sbxc
import sbxc.aio
from sbxc import NotGranted, Refused, Rule

HOME = Path.home()


class Blocking:
    """Lets one set of tests drive both clients."""

    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        found = getattr(self.inner, name)

        async def call(*arguments, on_question=None, **options):
            if on_question:
                options["on_question"] = lambda *place: asyncio.run(on_question(*place))
            result = found(*arguments, **options)
            return Blocking(result) if isinstance(result, sbxc.Process) else result

        if name == "queries":
            return lambda: Blocking(found())
        return call if callable(found) else found

    async def __aenter__(self):
        self.inner.__enter__()
        return self

    async def __aexit__(self, *error):
        self.inner.__exit__(*error)


class AsyncClient(unittest.IsolatedAsyncioTestCase):
    def setUp(self):
        self.project = Path(self.enterContext(tempfile.TemporaryDirectory(dir=HOME)))

    def sandbox(self, **settings):
        return sbxc.aio.Sandbox("shell", project=self.project, **settings)

    async def test_streams_variables_and_the_exit_code(self):
        data = os.urandom(1 << 20)
        ran = await self.sandbox().run(["sh", "-c", 'cat; echo "$A" >&2; exit 125'], input=data, env={"A": "--b=c"})
        self.assertEqual((ran.outcome, ran.code, ran.stdout, ran.stderr), ("exited", 125, data, b"--b=c\n"))

    async def test_a_refusal_is_no_failure(self):
        for argv, settings, outcome, cause in [
            (["no-such-program"], {}, "no_such_program", "not found"),
            (["true"], {"rules": [Rule("oops")]}, "refused_by_policy", "oops"),
            (["true"], {"within": ["kaibo"]}, "refused_by_policy", "E0012"),
            (["true"], {"target": "oops"}, "cannot_start", "oops"),
        ]:
            with self.assertRaisesRegex(Refused, cause) as caught:
                await self.sandbox(**settings).run(argv)
            self.assertEqual(caught.exception.outcome, outcome)

    async def test_a_timeout_ends_all_that_it_started_and_keeps_the_output(self):
        ran = await self.sandbox().run(["sh", "-c", "echo begun; sleep 600 & wait"], timeout=1)
        self.assertEqual((ran.outcome, ran.stdout), ("out_of_time", b"begun\n"))

    async def test_a_rule_s_text_stays_text(self):
        name = os.fsdecode(b'~", " ${home}*\n\\\xff')
        (self.project / name).write_text("one")
        self.assertEqual((await self.sandbox().run(["cat", name])).stdout, b"one")
        ran = await self.sandbox().run(["sh", "-c", 'touch new; echo >> "$0"', name], rules=[Rule.protect(name)])
        self.assertTrue(ran.code and (self.project / "new").exists())
        self.assertEqual((await self.sandbox().run(["cat", name], rules=[Rule.deny(name)])).code, 1)

    async def test_a_spawned_command_takes_grants_and_signals(self):
        other = Path(self.enterContext(tempfile.TemporaryDirectory(dir=HOME)))
        (other / "file").touch()
        script = 'read go; test -f "$0/file" && kill $$'
        sandbox = self.sandbox(rules=[Rule(f'ask read "{other}"')])
        async with await sandbox.spawn(["sh", "-c", script, other], stdin=PIPE) as process:
            with self.assertRaisesRegex(NotGranted, "within no"):
                await process.allow(Rule.write(other))
            await process.allow(Rule.read(other))
            process.stdin.close()
            self.assertEqual((await process.wait()).signal, signal.SIGTERM)
            for _ in range(2):
                with self.assertRaisesRegex(NotGranted, "ended"):
                    await process.allow(Rule.read(other))
        async with await sandbox.spawn(["head", "-c5000000", "/dev/zero"], stdout=PIPE) as process:
            with self.assertRaises(NotGranted):
                await process.allow(Rule.read("a" * 200_000))
            await asyncio.sleep(0.2)
        self.assertEqual((await process.wait()).signal, signal.SIGKILL)

    async def test_a_question_is_answered_and_no_handler_means_no(self):
        server = self.enterContext(socket.create_server(("127.0.0.1", 0)))
        port = server.getsockname()[1]
        sandbox = self.sandbox(rules=[Rule(f'ask connect "localhost:{port}"')])
        argv, events = ["curl", "-sm1", f"localhost:{port}"], []

        async def answer(*place):
            return place == ("localhost", port)

        async def fail(*_):
            raise KeyError

        self.assertIn("was refused", (await sandbox.run(argv, on_event=events.append)).warnings[0])
        self.assertEqual([event["event"] for event in events], ["started", "warning", "exited"])
        with self.assertRaises(KeyError):
            await sandbox.run(argv, on_question=fail)
        self.assertEqual((await sandbox.run(argv, on_question=answer)).warnings, [])
        with server.accept()[0] as client:
            self.assertEqual(client.recv(3), b"GET")

    async def test_queries(self):
        async with self.sandbox(rules=[Rule.protect("kept")]).queries() as queries:
            self.assertEqual((await queries.ask("write", b"\xff")).path, os.fsdecode(bytes(self.project) + b"/\xff"))
            asked = [("read", "kept"), ("write", "kept"), ("read", HOME / ".ssh"), ("read", "a\0")]
            answers = await asyncio.gather(*(queries.ask(*it) for it in asked))
            self.assertEqual(list(map(bool, answers)), [True, False, False, False])
            self.assertEqual(answers[1].rule, 'protect "./kept"')
        async with self.sandbox(rules=[Rule("oops")]).queries() as queries:
            with self.assertRaisesRegex(Refused, "oops"):
                await queries.ask("read", "a")


class BlockingClient(AsyncClient):
    def sandbox(self, **settings):
        return Blocking(sbxc.Sandbox("shell", project=self.project, **settings))

    def test_an_interrupted_question_s_answer_goes_to_no_other(self):
        with self.sandbox().inner.queries() as queries:
            queries._child.send_signal(signal.SIGSTOP)
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            self.assertRaises(KeyboardInterrupt, queries.ask, "read", "allowed")
            queries._child.send_signal(signal.SIGCONT)
            self.assertRaises(RuntimeError, queries.ask, "read", HOME / ".ssh")


class Manual(unittest.TestCase):
    def example(self, name, *arguments):
        with tempfile.TemporaryDirectory(dir=HOME) as project, contextlib.chdir(project):
            words = [sys.executable, Path(os.environ["EXAMPLES"], name), *arguments]
            return subprocess.run(words, capture_output=True, text=True, check=False)

    def test_the_first_example(self):
        ran = self.example("example.py")
        self.assertEqual(ran.returncode, 0, ran.stderr)

    def test_kirocrew_s_launcher(self):
        (HOME / ".aws").mkdir(exist_ok=True)
        (HOME / ".aws/credentials").write_text("SECRET")
        read = ["cat", HOME / ".aws/credentials"]
        self.assertEqual(self.example("kirocrew.py", "standard", *read).stdout, "SECRET")
        hidden = self.example("kirocrew.py", "cc", *read)
        self.assertEqual((hidden.returncode, hidden.stdout), (1, ""))
        self.assertIn("no_such_program", self.example("kirocrew.py", "strict", "no-such-program").stderr)
