"""Run commands in a sandbox that a short profile describes. `sbxc.aio` has the same for asyncio."""

from ._blocking import Process, Queries, Sandbox
from ._protocol import Answer, Event, NotGranted, Outcome, Refused, Result
from ._settings import BINARY, Rule

__all__ = [
    "BINARY",
    "Answer",
    "Event",
    "NotGranted",
    "Outcome",
    "Process",
    "Queries",
    "Refused",
    "Result",
    "Rule",
    "Sandbox",
]
