"""`whichmode check`."""

from __future__ import annotations

import argparse

from whichmode.errors import InputError

SUMMARY = "not available yet"
EXAMPLES = ["whichmode check --help"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def execute(arguments: argparse.Namespace) -> int:
    raise InputError("check is not available yet")
