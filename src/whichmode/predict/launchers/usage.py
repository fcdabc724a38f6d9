"""What the launchers built on argparse have in common: the command lines that they refuse."""

from __future__ import annotations

from whichmode.predict.job import Job, Notes
from whichmode.predict.options import Grammar, Options
from whichmode.predict.shell.values import is_early, whole

REJECTED = "rejected-launcher-settings"


def note_usage(launcher: str, options: Options, grammar: Grammar, job: Job, notes: Notes) -> None:
    for flag in options.unknown[:3]:
        from difflib import get_close_matches

        close = get_close_matches(flag.lstrip("-").replace("-", "_")[:60], grammar.valued | grammar.switches, 1, 0.7)
        notes.fail(
            "unknown-launcher-flag",
            f"{launcher} has no option {flag}, and exits before it starts anything",
            f"write --{close[0]}" if close else f"remove {flag}, or move it after the script if it is the script's",
        )
    # In documentation a launcher is often shown in part, on purpose.
    if job.machine.gpus is not None and not job.command.slips:
        for flag in options.valueless[:1]:
            notes.fail(REJECTED, f"{flag} has no value, so {launcher} cannot read its command line", "give it one")
        if not options.program and not options.valueless and not options.opaque:
            notes.fail(REJECTED, f"{launcher} is given no script to run", "name the script after the launcher's flags")
    if options.opaque:
        notes.because(f"{options.opaque} may hold any of {launcher}'s options, and its value is not known here")


def number(flag: str, value: object, notes: Notes) -> int | None:
    """A count from the command line. Anything else is a variable or a placeholder, so the count is unknown."""
    parsed = whole(value)
    if parsed is None and value is not None and not is_early(str(value)):
        notes.because(f"{flag} is {value}, whose value is not known here")
    return parsed
