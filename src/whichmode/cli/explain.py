"""`whichmode explain`."""

from __future__ import annotations

import argparse

from whichmode.errors import InputError

SUMMARY = "not available yet"
EXAMPLES = ["whichmode explain --help"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def execute(arguments: argparse.Namespace) -> int:
    raise InputError("explain is not available yet")
