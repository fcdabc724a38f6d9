"""How much text `check` parses in one file."""

from __future__ import annotations

from whichmode.errors import InputError

LARGEST_TEXT = 2 * 2**20  # characters of Markdown, shell or Python; a notebook's outputs do not count


def require_small(characters: int) -> None:
    if characters > LARGEST_TEXT:
        raise InputError(f"its text is larger than the limit of {LARGEST_TEXT // 2**20} MiB")
