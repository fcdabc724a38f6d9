"""`whichmode verify`."""

from __future__ import annotations

import argparse

from whichmode.errors import InputError

SUMMARY = "not available yet"
EXAMPLES = ["whichmode verify --help"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def execute(arguments: argparse.Namespace) -> int:
    raise InputError("verify is not available yet")
