"""The sockets to sbxc, and the lines of JSON on them as values."""

import contextlib
import json
import os
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any, Literal, TypeAlias

from ._settings import Text

Event: TypeAlias = dict[str, Any]
"""As `sbxc run --status-fd` writes it."""

Outcome: TypeAlias = Literal["exited", "signalled", "out_of_time", "out_of_memory"]
Refusal: TypeAlias = Literal["refused_by_policy", "no_such_program", "not_executable", "cannot_start"]
Access: TypeAlias = Literal["read", "write"]
OnEvent: TypeAlias = Callable[[Event], object]
Stream: TypeAlias = int | IO[Any] | None


class Refused(Exception):
    """The command never started."""

    def __init__(self, message: str, outcome: Refusal, events: list[Event]) -> None:
        super().__init__(message)
        self.outcome, self.events = outcome, events


class NotGranted(Exception):
    """The run did not take a rule."""


@dataclass(frozen=True)
class Result:
    """A command that ran, whatever it exited with. The streams are empty unless `run` collected them."""

    outcome: Outcome
    code: int | None
    signal: int | None
    events: list[Event]
    stdout: bytes = b""
    stderr: bytes = b""

    @property
    def warnings(self) -> list[str]:
        return [event["message"] for event in self.events if event["event"] == "warning"]


@dataclass(frozen=True)
class Answer:
    """It is true if the access is allowed. `path` is where the path led, and `rule` the one that decides."""

    allowed: bool
    reason: str
    path: str | None
    rule: str | None

    def __bool__(self) -> bool:
        return self.allowed


@contextlib.contextmanager
def sockets() -> Iterator[tuple[socket.socket, socket.socket, list[int]]]:
    """Gives our ends of the status and control sockets, and the descriptors of sbxc's. Start sbxc in the block.

    Its ends are closed after the block. Ours stay open, unless the block raises.
    """
    (status, status_end), (control, control_end) = socket.socketpair(), socket.socketpair()
    with status_end, control_end, contextlib.ExitStack() as on_failure:
        on_failure.callback(status.close)
        on_failure.callback(control.close)
        yield status, control, [status_end.fileno(), control_end.fileno()]
        on_failure.pop_all()


def line(**fields: object) -> bytes:
    return json.dumps(fields).encode() + b"\n"


def refusal(events: list[Event], stderr: bytes | None) -> Refused:
    """With no event, sbxc did not understand its flags, and said why on standard error."""
    refusals = [event for event in events if event["event"] == "refused"]
    if not refusals:
        return Refused(os.fsdecode(stderr or b"sbxc ended before the command started").strip(), "cannot_start", events)
    return Refused("\n".join(event["message"] for event in refusals), refusals[-1]["outcome"], events)


def result(events: list[Event], status: int) -> Result:
    """The last event is missing if sbxc itself was killed."""
    if events[-1]["event"] == "exited":
        return Result(events[-1]["outcome"], events[-1]["code"], events[-1]["signal"], events)
    return Result("signalled", None, -status, events) if status < 0 else Result("exited", status, None, events)


def check_grant(reply: Event | None) -> None:
    if reply is None or reply["event"] != "granted":
        raise NotGranted("the run or its channel has ended" if reply is None else reply["message"])


def question(access: Access, path: Text) -> bytes:
    return line(access=access, path={"hex": os.fsencode(path).hex()})


def answer(text: bytes) -> Answer:
    fields = json.loads(text)
    path = fields.get("path")
    path = os.fsdecode(bytes.fromhex(path["hex"])) if isinstance(path, dict) else path
    return Answer(fields["allowed"], fields.get("reason") or fields["error"], path, fields.get("rule"))


def no_answer(stderr: bytes) -> Refused:
    return Refused(os.fsdecode(stderr).strip(), "refused_by_policy", [])
