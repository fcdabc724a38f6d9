"""Limits on shell text. Each is far above any real job script, and passing one is an `InputError` that names it."""

from __future__ import annotations

from whichmode.errors import InputError

TEXT_BYTES = 2**20
NESTING = 60
COMMANDS = 50_000
LAUNCHES = 5_000
VARIABLES = 5_000
EXPANDED_CHARACTERS = 4 * 2**20


def enforce(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise InputError(f"the shell text passes the limit of {limit:,} {what}")
