"""A rule's page, and the troubleshooting index, from the catalogue that the tool itself reads."""

from __future__ import annotations

import html

from markdown.extensions.toc import slugify

from whichmode import rules


def _link(rule: rules.Rule) -> str:
    return f"[{rule.title}](/rules/{rule.name}.md)"


def _catalogue() -> list[rules.Rule]:
    return [rules.rule(name) for name in rules.names()]


def rule_page(name: str) -> str:
    rule = rules.rule(name)
    symptom = rules.SYMPTOMS[rule.symptom]
    verbs = ", ".join(f"[`{verb}`](/reference/{verb}.md)" for verb in rule.verbs)
    parts = [
        f"# {rule.title}",
        f'<span class="mode severity-{rule.severity}">{rule.severity}</span> `{name}` · found by {verbs} · '
        f"[{symptom}](/troubleshooting.md#{slugify(symptom, '-')})\n{{ .rule-facts }}",
        rule.what,
    ]
    if rule.errors:
        errors = "".join(f"<li><samp>{html.escape(error)}</samp></li>" for error in rule.errors)
        parts += ["## What you see", f'<ul class="errors">{errors}</ul>']
    parts += ["## Why it hurts", rule.why, "## How to fix it", rule.fix]
    return "\n\n".join(parts)


def by_symptom() -> str:
    parts = []
    for symptom, heading in rules.SYMPTOMS.items():
        if matching := [rule for rule in _catalogue() if rule.symptom == symptom]:
            items = "\n".join(f"- {_link(rule)} `{rule.name}`" for rule in matching)
            parts += [f"### {heading}", f'<div class="rule-list" markdown="block">\n{items}\n</div>']
    return "\n\n".join(parts)


def by_error() -> str:
    """Left out of the search index, so that a pasted error leads to its own page and not to this list."""
    errors = sorted(((error, rule) for rule in _catalogue() for error in rule.errors), key=lambda each: each[0].lower())
    rows = "\n".join(
        f'<dt><samp>{html.escape(error)}</samp></dt>\n<dd markdown="span">{_link(rule)}</dd>' for error, rule in errors
    )
    return f'<dl class="error-index" markdown="block" data-search-exclude>\n{rows}\n</dl>'
