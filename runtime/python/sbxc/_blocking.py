"""The client for programs that block."""

import contextlib
import json
import queue
import socket
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from subprocess import DEVNULL, PIPE
from typing import Self, TypeAlias, Unpack

from . import _protocol
from ._protocol import Access, Answer, Event, OnEvent, Result, Stream, line
from ._settings import Options, Rule, Settings, Text

OnQuestion: TypeAlias = Callable[[str, int], bool]


def _lines(source: socket.socket) -> Iterator[Event]:
    # A socket that closes with something unread is reset.
    with source, source.makefile("rb") as reader, contextlib.suppress(ConnectionResetError):
        yield from (json.loads(text) for text in reader if text.endswith(b"\n"))


def _thread(target: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread


class Process:
    """A command that has started. Leaving its `with` block kills it if it is still running."""

    def __init__(
        self,
        child: subprocess.Popen[bytes],
        status: socket.socket,
        control: socket.socket,
        on_event: OnEvent | None,
        on_question: OnQuestion | None,
    ) -> None:
        self.stdin, self.stdout, self.stderr = child.stdin, child.stdout, child.stderr
        self.events: list[Event] = []
        self._child, self._control, self._on_event, self._on_question = child, control, on_event, on_question
        self._replies: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._granting, self._errors = threading.Lock(), list[Exception]()
        _thread(self._serve)
        events = _lines(status)
        for event in events:
            self._take(event)
            if event["event"] == "started":
                self.id: str = event["run"]
                self.target: str = event["target"]
                self._reader = _thread(list, map(self._take, events))
                return
        raise _protocol.refusal(self.events, child.communicate()[1])

    def _take(self, event: Event) -> None:
        self.events.append(event)
        if self._on_event:
            self._call(self._on_event, event)

    def _call(self, handler: Callable[..., object], *arguments: object) -> object:
        try:
            return handler(*arguments)
        except Exception as error:  # noqa: BLE001 - `wait` raises it.
            self._errors.append(error)
            return None

    def _send(self, **fields: object) -> None:
        # It fails once the run has ended.
        with contextlib.suppress(OSError):
            self._control.sendall(line(**fields))

    def _answer(self, question: Event) -> None:
        allowed = self._on_question and self._call(self._on_question, question["host"], question["port"])
        self._send(id=question["id"], allow=allowed is True)

    def _serve(self) -> None:
        for message in _lines(self._control):
            if message["event"] == "question":
                _thread(self._answer, message)
            elif "statement" in message:
                self._replies.put(message)
        self._replies.put(None)

    def allow(self, rule: Rule) -> None:
        """Grants a rule that lies within an `ask` of the profile, or raises `NotGranted`."""
        with self._granting:
            self._send(allow=rule.statement)
            reply = self._replies.get()
            if reply is None:
                self._replies.put(None)
        _protocol.check_grant(reply)

    def send_signal(self, number: int) -> None:
        self._child.send_signal(number)

    def kill(self) -> None:
        """On Linux it ends all that the command started."""
        self._child.kill()

    def wait(self) -> Result:
        """Raises what a handler raised, if one did."""
        status = self._child.wait()
        self._reader.join()
        if self._errors:
            raise self._errors[0]
        return _protocol.result(self.events, status)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._child:
            self.kill()


class Queries:
    """Answers about the host's files, from one compile. Threads may share it. Use it in a `with` block."""

    def __init__(self, words: list[str]) -> None:
        self._child = subprocess.Popen(words, stdin=PIPE, stdout=PIPE, stderr=PIPE)
        self._lock, self._is_out_of_step = threading.Lock(), False

    def ask(self, access: Access, path: Text) -> Answer:
        """Raises `Refused` if the profile was rejected."""
        child = self._child
        assert child.stdin and child.stdout and child.stderr
        with self._lock:
            question = _protocol.question(access, path)
            if self._is_out_of_step:
                raise RuntimeError("an earlier question was interrupted; start new queries")
            self._is_out_of_step = True
            with contextlib.suppress(BrokenPipeError):
                child.stdin.write(question)
                child.stdin.flush()
            text = child.stdout.readline()
            self._is_out_of_step = False
            if text:
                return _protocol.answer(text)
            raise _protocol.no_answer(child.stderr.read())

    def close(self) -> None:
        self._child.communicate()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Sandbox(Settings):
    """A profile with its settings. Each command compiles it anew."""

    def spawn(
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
        """Returns once the command has started, or raises `Refused`. The streams are as for `subprocess.Popen`."""
        with _protocol.sockets() as (status, control, fds):
            words = self._run_words(argv, fds, **options)
            child = subprocess.Popen(words, stdin=stdin, stdout=stdout, stderr=stderr, pass_fds=fds)
        try:
            return Process(child, status, control, on_event, on_question)
        except BaseException:
            with child:
                child.kill()
            raise

    def run(
        self,
        argv: Sequence[Text],
        *,
        input: bytes | None = None,
        on_event: OnEvent | None = None,
        on_question: OnQuestion | None = None,
        **options: Unpack[Options],
    ) -> Result:
        """Runs the command to its end, and collects what it prints."""
        stdin = DEVNULL if input is None else PIPE
        with self.spawn(
            argv, stdin=stdin, stdout=PIPE, stderr=PIPE, on_event=on_event, on_question=on_question, **options
        ) as process:
            stdout, stderr = process._child.communicate(input)
            return replace(process.wait(), stdout=stdout, stderr=stderr)

    def queries(self) -> Queries:
        return Queries(self._words("query"))
