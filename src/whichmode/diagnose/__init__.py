"""Log text -> Report."""

from __future__ import annotations

from whichmode.diagnose.signatures import ECHOES, signatures
from whichmode.diagnose.template import Page
from whichmode.rules import Rule, rule


def identify(error: str) -> Rule | None:
    """The rule that `ExceptionType: message` surely is. Traceback text may come before it."""
    page = Page(error.splitlines())
    for template, signature in signatures():
        if signature.role == "cause" and not signature.when and any(template.find(page)):
            return rule(signature.rule)
    return None


def is_echo(error: str) -> bool:
    """Whether the error merely follows from the death of another rank."""
    page = Page(error.splitlines())
    return any(any(template.find(page)) for template in ECHOES)
