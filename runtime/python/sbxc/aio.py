"""The client for asyncio. Its classes do what those of `sbxc` with the same names do."""

import asyncio
import contextlib
import json
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import replace
from subprocess import DEVNULL, PIPE
from typing import Self, TypeAlias, Unpack

from . import _protocol
from ._protocol import Access, Answer, Event, OnEvent, Result, Stream, line
from ._settings import Options, Rule, Settings, Text

__all__ = ["Process", "Queries", "Sandbox"]

OnQuestion: TypeAlias = Callable[[str, int], Awaitable[bool]]

_MAX_LINE_BYTES = 1 << 20


async def _lines(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> AsyncIterator[Event]:
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        while (text := await reader.readline()).endswith(b"\n"):
            yield json.loads(text)


def _kill(child: asyncio.subprocess.Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        child.kill()


class Process:
    id: str
    target: str

    def __init__(
        self,
        child: asyncio.subprocess.Process,
        on_event: OnEvent | None,
        on_question: OnQuestion | None,
    ) -> None:
        self.stdin, self.stdout, self.stderr = child.stdin, child.stdout, child.stderr
        self.events: list[Event] = []
        self._child, self._on_event, self._on_question = child, on_event, on_question
        self._replies: asyncio.Queue[Event | None] = asyncio.Queue()
        self._granting, self._errors = asyncio.Lock(), list[Exception]()

    async def _await_start(self, status: socket.socket, control: socket.socket) -> None:
        reader, self._control = await asyncio.open_unix_connection(sock=control, limit=_MAX_LINE_BYTES)
        self._server = asyncio.create_task(self._serve(_lines(reader, self._control)))
        events = _lines(*await asyncio.open_unix_connection(sock=status, limit=_MAX_LINE_BYTES))
        async for event in events:
            self._take(event)
            if event["event"] == "started":
                self.id, self.target = event["run"], event["target"]
                self._reader = asyncio.create_task(self._take_all(events))
                return
        raise _protocol.refusal(self.events, (await self._child.communicate())[1])

    def _take(self, event: Event) -> None:
        self.events.append(event)
        try:
            if self._on_event:
                self._on_event(event)
        except Exception as error:  # noqa: BLE001 - `wait` raises it.
            self._errors.append(error)

    async def _take_all(self, events: AsyncIterator[Event]) -> None:
        async for event in events:
            self._take(event)

    async def _answer(self, question: Event) -> None:
        allowed = False
        try:
            if self._on_question:
                allowed = await self._on_question(question["host"], question["port"])
        except Exception as error:  # noqa: BLE001 - `wait` raises it.
            self._errors.append(error)
        self._control.write(line(id=question["id"], allow=allowed is True))

    async def _serve(self, messages: AsyncIterator[Event]) -> None:
        answers = set[asyncio.Task[None]]()
        async for message in messages:
            if message["event"] == "question":
                answers.add(task := asyncio.create_task(self._answer(message)))
                task.add_done_callback(answers.discard)
            elif "statement" in message:
                self._replies.put_nowait(message)
        for task in answers:
            task.cancel()
        self._replies.put_nowait(None)

    async def _grant(self, rule: Rule) -> Event | None:
        async with self._granting:
            if self._server.done():
                return None
            self._control.write(line(allow=rule.statement))
            return await self._replies.get()

    async def allow(self, rule: Rule) -> None:
        # If the caller is cancelled, its reply must not go to the next one.
        _protocol.check_grant(await asyncio.shield(self._grant(rule)))

    def send_signal(self, number: int) -> None:
        self._child.send_signal(number)

    def kill(self) -> None:
        _kill(self._child)

    async def wait(self) -> Result:
        status = await self._child.wait()
        await asyncio.wait([self._reader, self._server])
        if self._errors:
            raise self._errors[0]
        return _protocol.result(self.events, status)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.kill()
        # A wait lasts until the pipes have been read.
        await self._child.communicate()
        await asyncio.wait([self._reader, self._server])


class Queries:
    """Use it in an `async with` block."""

    def __init__(self, words: list[str]) -> None:
        self._words, self._lock = words, asyncio.Lock()

    async def _ask(self, question: bytes) -> Answer:
        child = self._child
        assert child.stdin and child.stdout and child.stderr
        async with self._lock:
            child.stdin.write(question)
            if text := await child.stdout.readline():
                return _protocol.answer(text)
            raise _protocol.no_answer(await child.stderr.read())

    async def ask(self, access: Access, path: Text) -> Answer:
        # If the caller is cancelled, its answer must not go to the next one.
        return await asyncio.shield(self._ask(_protocol.question(access, path)))

    async def __aenter__(self) -> Self:
        self._child = await asyncio.create_subprocess_exec(*self._words, stdin=PIPE, stdout=PIPE, stderr=PIPE)
        return self

    async def __aexit__(self, *_: object) -> None:
        async with self._lock:
            assert self._child.stdin
            self._child.stdin.close()
            await self._child.wait()


class Sandbox(Settings):
    async def spawn(
        self,
        argv: Sequence[Text],
        *,
        stdin: Stream = None,
        stdout: Stream = None,
        stderr: Stream = None,
        on_event: OnEvent | None = None,
        on_question: OnQuestion | None = None,
        **options: Unpack[Options],
    ) -> Process:
        with _protocol.sockets() as (status, control, fds):
            words = self._run_words(argv, fds, **options)
            child = await asyncio.create_subprocess_exec(*words, stdin=stdin, stdout=stdout, stderr=stderr, pass_fds=fds)
        process = Process(child, on_event, on_question)
        try:
            await process._await_start(status, control)
        except BaseException:
            _kill(child)
            raise
        return process

    async def run(
        self,
        argv: Sequence[Text],
        *,
        input: bytes | None = None,
        on_event: OnEvent | None = None,
        on_question: OnQuestion | None = None,
        **options: Unpack[Options],
    ) -> Result:
        """Cancelling it kills the command."""
        stdin = PIPE if input else DEVNULL
        async with await self.spawn(
            argv, stdin=stdin, stdout=PIPE, stderr=PIPE, on_event=on_event, on_question=on_question, **options
        ) as process:
            stdout, stderr = await process._child.communicate(input)
            return replace(await process.wait(), stdout=stdout, stderr=stderr)

    def queries(self) -> Queries:
        return Queries(self._words("query"))
