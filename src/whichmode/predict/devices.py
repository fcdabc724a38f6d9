"""CUDA_VISIBLE_DEVICES, read as torch reads it."""

from __future__ import annotations

import re

VISIBLE = "CUDA_VISIBLE_DEVICES"
_LEADING_NUMBER = re.compile(r"[+-]?[0-9]{1,9}")


def listed_devices(value: str) -> list[int]:
    """The list ends at the first entry that is no index, and a repeated index empties it."""
    if value.startswith(("GPU-", "MIG-")):
        return list(range(len(value.split(",")) if value.startswith("GPU-") else 1))
    devices: dict[int, None] = {}
    for entry in value.split(","):
        number = _LEADING_NUMBER.match(entry.strip())
        if number is None or int(number[0]) < 0:
            break
        if int(number[0]) in devices:
            return []
        devices[int(number[0])] = None
    return list(devices)


def left_visible(value: str, installed: int) -> int:
    """An index that does not exist hides itself and all that follow it."""
    devices = listed_devices(value)
    return next((place for place, device in enumerate(devices) if device >= installed), len(devices))
