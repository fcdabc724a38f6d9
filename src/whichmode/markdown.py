"""The one reader of code blocks in Markdown, for `check` and for claims."""

from __future__ import annotations

from dataclasses import dataclass

from markdown_it import MarkdownIt

SHELL_LANGUAGES = frozenset({"bash", "sh", "shell", "zsh", "console", "shell-session"})


@dataclass(frozen=True)
class Fence:
    """A code block. Lines count from 1."""

    language: str  # lower case; empty for an indented block or a bare fence
    content: str
    line: int  # of the opening fence
    content_line: int
    end_line: int
    block_line: int  # where the outermost list or quote that holds it starts


def fences(text: str) -> list[Fence]:
    found = []
    block_line = 1
    for token in MarkdownIt("commonmark").disable("inline").parse(text):
        if token.map is None:
            continue
        first, last = token.map[0] + 1, token.map[1]
        if token.level == 0:
            block_line = first
        if token.type in ("fence", "code_block"):
            language = next(iter(token.info.lower().split()), "")
            found.append(Fence(language, token.content, first, first + (token.type == "fence"), last, block_line))
    return found
