"""A simple command, as the shell would hand it to a program."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from whichmode.predict.shell.values import Word


@dataclass(frozen=True)
class Place:
    path: str | None
    line: int
    end_line: int


@dataclass(frozen=True)
class Slip:
    """A typing fault that changes where a command or one of its words ends."""

    kind: Literal[
        "blank-after-backslash",
        "blank-before-command",
        "stranded-flags",
        "glued-lines",
        "spaced-assignment",
        "odd-space",
        "syntax",
    ]
    line: int
    text: str = ""


@dataclass(frozen=True, kw_only=True)
class Command:
    words: list[Word]
    env: Mapping[str, str]
    place: Place
    folder: str = ""  # where `cd` has led, relative to the start
    unexported: frozenset[str] = frozenset()  # variables about GPUs that the shell has set but does not pass on
    stdin: str | None = None  # a here-document
    background: bool = False
    repeated: bool = False  # in a loop
    slips: list[Slip] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.words[0].value.rpartition("/")[2] if self.words else ""

    @property
    def values(self) -> list[str]:
        return [word.value for word in self.words]
