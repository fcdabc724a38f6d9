"""Keeps tokens and passwords out of reports. The probe uses it too, so it stays on Python 3.9's standard library."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

HIDDEN = "REDACTED"

# Matches the end of a name only: --hub_token is secret, --tokenizer_name and --max_tokens are not.
_SECRET_NAME = re.compile(
    r"(?:^|[-_.])(?:token|secret|password|passwd|pwd|credentials?|auth|(?:api|access|secret|private|wandb)[-_]?key)$",
    re.IGNORECASE,
)
_NOT_SECRET_NAME = re.compile(r"(?:pad|eos|bos|unk|sep|cls|mask|fim_\w{1,9}|delimiter|placeholder)[-_]token$|^PWD$")
_KNOWN_TOKEN = re.compile(
    r"\b(?:hf_[A-Za-z0-9]{20,200}|gh[pousr]_[A-Za-z0-9]{20,200}|github_pat_\w{20,200}|sk-[\w-]{20,200}"
    r"|AKIA[0-9A-Z]{16})"
)
_URL_PASSWORD = re.compile(r"(?<=://)[^\s/@]{1,300}(?=@)")
_NAMED_VALUE = re.compile(r"(?<![\w.-])(--[\w.-]{1,80}[ =]|[\w.-]{1,80}=)(?=(['\"]?)([^\s'\"&-][^\s'\"&]{0,499}))")
_SHORTEST_SECRET = 8


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _NOT_SECRET_NAME.search(name)


def secrets_in(env: Mapping[str, str], words: Sequence[str] = ()) -> list[str]:
    """Secret values in an environment and a command line, to hide wherever they turn up again."""
    named = [*env.items(), *zip(words, words[1:]), *(word.partition("=")[::2] for word in words)]
    return [value for name, value in named if len(value) >= _SHORTEST_SECRET and is_secret_name(name)]


def redact(text: str, secrets: Sequence[str] = ()) -> str:
    """Hide `secrets`, well-known token shapes, passwords in URLs and the values of secret flags and variables."""
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    for match in reversed(list(_NAMED_VALUE.finditer(text))):
        if is_secret_name(match[1][:-1]) and not match[3].startswith("$"):
            text = text[: match.start(3)] + HIDDEN + text[match.end(3) :]
    return _URL_PASSWORD.sub(HIDDEN, _KNOWN_TOKEN.sub(HIDDEN, text))
