"""Describes the exception that ends a process."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from typing import Any

from . import stacks
from .recorder import without_secrets

_LONGEST_TEXT = 4000


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(16):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def describe(error: BaseException) -> dict[str, Any] | None:
    """None for a plain exit. `mp.spawn` turns a worker's exception into `sys.exit(1)`, so look behind that."""
    if isinstance(error, SystemExit):
        if not error.code or error.__context__ is None:
            return None
        error = error.__context__
    stack = stacks.of_error(error)
    lines = traceback.format_exception_only(type(error), error)
    place = stacks.user_place(stack)
    if isinstance(error, SyntaxError):
        lines, place = lines[-1:], (error.filename, error.lineno, "")
    # A launcher knows of the deaths that leave no exception behind: a signal, or a bare exit status.
    children = getattr(error, "failures", None)
    deaths = sorted(children.items(), key=lambda each: each[1].timestamp) if isinstance(children, dict) else []
    statuses = [[rank, failure.exitcode] for rank, failure in deaths]
    if hasattr(error, "error_index") and hasattr(error, "exit_code"):
        statuses = [[error.error_index, error.exit_code]]
    return {
        "text": without_secrets("".join(lines).strip())[:_LONGEST_TEXT],
        "place": place,
        "interrupted": isinstance(error, KeyboardInterrupt),
        "not_simulated": any(type(each).__name__ == "NotSimulated" for each in _causes(error)),
        "statuses": statuses,
    }


def describe_usage_error(message: str) -> dict[str, Any]:
    """argparse prints and exits without an exception that anyone sees."""
    text = without_secrets(f"error: {message}")[:_LONGEST_TEXT]
    return {"text": text, "place": stacks.user_place(stacks.current())}
