"""The alert that `--fix` adds, and how it gets into a file's bytes without touching any other."""

from __future__ import annotations

import codecs
import re
from itertools import islice
from urllib.parse import quote, urlsplit

from whichmode.check.launches import MissingAlert
from whichmode.errors import InputError
from whichmode.launch import Launch

_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_LINE = re.compile(r"([^\r\n]*)(\r\n|\r|\n|\Z)")


def link_target(url: str) -> str:
    """`--guide-url`, checked and made safe between Markdown's parentheses."""
    try:
        valid = urlsplit(url).scheme in ("http", "https", "")
    except ValueError:
        valid = False
    if not valid or not url.strip() or not url.isprintable():
        raise InputError(f"--guide-url must be an http or https address, or a relative path, not {url!r}")
    return quote(url, safe="%/:?#[]@!$&'*+,;=")


def _code(text: str) -> str:
    text = " ".join(text.split())
    ticks = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{ticks}{text}{ticks}" if len(ticks) == 1 else f"{ticks} {text} {ticks}"


def alert_lines(script: str, link: str | None) -> list[str]:
    launch = Launch(script)
    return [
        "> [!TIP]",
        f"> On several GPUs, plain {_code(launch.with_python())} makes `Trainer` fall back to `DataParallel` (DP).",
        "> For `DistributedDataParallel` (DDP), which PyTorch recommends, pass the same arguments to",
        f"> {_code(launch.with_accelerate())} or {_code(launch.with_torchrun('gpu'))}.",
        "> If you have saved an `accelerate config`, it must ask for several GPUs.",
        *([f"> See [DP or DDP: which launch gives which]({link})."] if link else []),
    ]


def _encoded(text: str, data: bytes, encoding: str) -> bytes:
    if encoding != "latin-1":
        return text.encode(encoding, "replace")
    # Without a mark, a script's name is spelt as the file already spells it.
    words = (word for word in re.split(r"[\x00-\x7f]+", text) if word)
    is_utf8 = all(word.encode("utf-8", "replace") in data for word in words)
    return text.encode("utf-8" if is_utf8 else "cp1252", "replace")


def with_alert(data: bytes, missing: MissingAlert, link: str | None) -> bytes:
    """`data` with the alert inserted, in its own encoding and with the line ends found at that place."""
    mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
    encoding = _MARKS.get(mark, "latin-1")
    # One character for each code unit, so that offsets convert exactly, whatever else the bytes are.
    width = 2 if encoding.startswith("utf-16") else 1
    body = data[len(mark) :]
    if width == 2:
        order = 0 if encoding.endswith("le") else 1
        units = bytes(
            low if not high else 0x3F for low, high in zip(body[order::2], body[1 - order :: 2], strict=False)
        )
    else:
        units = body
    *earlier, target = islice(_LINE.finditer(units.decode("latin-1")), missing.line)
    ending = (earlier[-1][2] if earlier else target[2]) or "\n"
    gap = [""] if earlier and earlier[-1][1].strip(" \t") else []
    text = ending.join([*gap, *alert_lines(missing.script, link), "", ""])
    offset = len(mark) + target.start() * width
    return data[:offset] + _encoded(text, data, encoding) + data[offset:]
