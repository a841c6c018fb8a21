"""From a profile, rules and options to the words of a command line."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TypeAlias, TypedDict

Text: TypeAlias = str | bytes | os.PathLike[str]

BINARY = Path(__file__).parent / "bin/sbxc"
"""The program that came with this package."""


def _rule(keywords: str, text: Text) -> "Rule":
    """An escaped character is never `~`, `${`, a glob or the end of the string."""
    escaped = re.sub(rb"[^\w/.:@+= -]", lambda found: b"\\x%02x" % found[0][0], os.fsencode(text))
    return Rule(f'{keywords} "{escaped.decode()}"')


@dataclass(frozen=True)
class Rule:
    """One statement. `Rule(text)` is syntax; `Rule.read(path)` and the like take any text, which stays text."""

    statement: str

    @staticmethod
    def read(path: Text) -> "Rule":
        return _rule("read", path)

    @staticmethod
    def write(path: Text) -> "Rule":
        return _rule("write", path)

    @staticmethod
    def protect(path: Text) -> "Rule":
        return _rule("protect", path)

    @staticmethod
    def deny(path: Text) -> "Rule":
        return _rule("deny", path)

    @staticmethod
    def connect(host: str) -> "Rule":
        return _rule("connect", host)


class Options(TypedDict, total=False):
    """What `run` and `spawn` take for one command. `timeout` is in seconds."""

    rules: Sequence[Rule]
    env: Mapping[str, Text] | None
    cwd: Text | None
    timeout: float | None


def _flag(name: str, value: Text) -> str:
    return f"--{name}={os.fsdecode(value)}"


def _assignments(flag: str, values: Mapping[str, Text]) -> list[str]:
    if any(not name or "=" in name for name in values):
        raise ValueError(f"a name for --{flag} is empty or holds `=`")
    return [_flag(flag, f"{name}={os.fsdecode(value)}") for name, value in values.items()]


@dataclass(frozen=True)
class Settings:
    """Each field is the flag of `sbxc run` that has its name; `params` is `--set`, and `rules` is `--with`."""

    profile: Text
    _: KW_ONLY
    project: Text | None = None
    params: Mapping[str, Text] = field(default_factory=dict)
    rules: Sequence[Rule] = ()
    within: Sequence[Text] = ()
    target: str | None = None
    log: Text | None = None
    binary: Text = BINARY

    def _words(self, verb: str, rules: Sequence[Rule] = (), **flags: Text | None) -> list[str]:
        profile = os.fsdecode(self.profile)
        if profile.startswith("-") or isinstance(self.profile, os.PathLike):
            profile = os.path.join(".", profile)
        flags["project"] = self.project
        return [
            *(os.fsdecode(self.binary), verb, profile),
            *(_flag(name.replace("_", "-"), value) for name, value in flags.items() if value is not None),
            *_assignments("set", self.params),
            *(_flag("with", rule.statement) for rule in (*self.rules, *rules)),
            *(_flag("within", ceiling) for ceiling in self.within),
        ]

    def _run_words(
        self,
        argv: Sequence[Text],
        fds: Sequence[int],
        *,
        rules: Sequence[Rule] = (),
        env: Mapping[str, Text] | None = None,
        cwd: Text | None = None,
        timeout: float | None = None,
    ) -> list[str]:
        if isinstance(argv, (str, bytes)):
            raise TypeError("the command is a list of words")
        limit = [] if timeout is None else [Rule(f'limit time "{max(1, math.ceil(timeout * 1000))}ms"')]
        status, control = map(str, fds)
        flags = {"target": self.target, "log": self.log, "chdir": cwd, "status_fd": status, "control_fd": control}
        words = self._words("run", [*rules, *limit], **flags)
        return [*words, *_assignments("env", env or {}), "--quiet", "--", *map(os.fsdecode, argv)]
