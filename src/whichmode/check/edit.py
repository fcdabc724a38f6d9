"""A change to a file, made atomically or shown as a patch."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import tempfile
from pathlib import Path

from whichmode.errors import InputError
from whichmode.textfile import read_bytes

_CONTEXT = 3


def replace_file(path: Path, old: bytes, new: bytes) -> None:
    """Readers see the old file or the new, never a part. A link stays a link, and mode bits and owner stay."""
    target = Path(os.path.realpath(path))
    temporary = None
    try:
        handle, temporary = tempfile.mkstemp(dir=target.parent, prefix=".whichmode-")
        with os.fdopen(handle, "wb") as stream:
            stream.write(new)
            stream.flush()
            os.fsync(handle)
        with contextlib.suppress(PermissionError, AttributeError):  # only root gives files away; Windows has no chown
            os.chown(temporary, target.stat().st_uid, target.stat().st_gid)
        shutil.copymode(target, temporary)
        if read_bytes(target) != old:
            raise InputError(f"cannot fix {path}: it changed while it was being checked")
        os.replace(temporary, target)
        temporary = None
    except OSError as error:
        raise InputError(f"cannot fix {path}: {error.strerror}") from None
    finally:
        if temporary:
            with contextlib.suppress(OSError):
                os.unlink(temporary)


def _header(sign: bytes, name: str) -> bytes:
    raw = os.fsencode(name)
    if name.isprintable() and not set(name) & set('"\\'):
        return b"%s %s%s\n" % (sign, raw, b"\t" if " " in name else b"")
    escaped = b"".join(b"\\%03o" % byte if byte < 32 or byte > 126 or byte in b'"\\' else b"%c" % byte for byte in raw)
    return b'%s "%s"\n' % (sign, escaped)


def patch(name: str, old: bytes, new: bytes) -> bytes:
    """One hunk for one change. difflib would take quadratic time, and knows nothing of a missing last newline."""
    before, after = io.BytesIO(old).readlines(), io.BytesIO(new).readlines()
    head = next((at for at, (a, b) in enumerate(zip(before, after, strict=False)) if a != b), len(before))
    pairs = zip(reversed(before[head:]), reversed(after[head:]), strict=False)
    tail = next((at for at, (a, b) in enumerate(pairs) if a != b), len(before) - head)
    above, below = before[max(0, head - _CONTEXT) : head], before[len(before) - tail :][:_CONTEXT]
    removed, added = before[head : len(before) - tail], after[head : len(after) - tail]
    first, kept = head - len(above) + 1, len(above) + len(below)
    hunk = [b"@@ -%d,%d +%d,%d @@\n" % (first, kept + len(removed), first, kept + len(added))]
    for sign, lines in ((b" ", above), (b"-", removed), (b"+", added), (b" ", below)):
        hunk += [sign + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n") for line in lines]
    return _header(b"---", f"a/{name}") + _header(b"+++", f"b/{name}") + b"".join(hunk)
