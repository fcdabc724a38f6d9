"""The table on the architecture page is the import graph, and the code inside users' processes stands alone."""

import ast
import re
import sys
from collections import defaultdict

from support import ROOT

PACKAGE = ROOT / "src" / "whichmode"
SHARED = {"errors", "launch", "machine", "markdown", "redact", "report", "rules", "textfile"}
IN_USERS_PROCESSES = {"probe", "simulate", "redact"}


def imports():
    """For each part of the package, the dotted names that it imports, with relative ones made absolute."""
    found = defaultdict(set)
    for path in PACKAGE.rglob("*.py"):
        parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                found[parts[1]] |= {each.name for each in node.names}
            elif isinstance(node, ast.ImportFrom):
                base = [*(parts[: -node.level] if node.level else ()), *filter(None, [node.module])]
                found[parts[1]] |= {".".join([*base, each.name]) for each in node.names}
    return found


IMPORTS = imports()


def own_parts(part):
    return {name.split(".")[1] for name in IMPORTS[part] if name.startswith("whichmode.")} & set(IMPORTS) - {part}


def test_the_page_lists_what_each_part_imports():
    page = (ROOT / "docs" / "architecture.md").read_text()
    rows = re.findall(r"^\| `(\w+)/` \|.*\|(.*)\|$", page, re.MULTILINE)
    listed = {part: set(re.findall(r"`(\w+)`", uses)) for part, uses in rows}
    folders = {path.parent.name for path in PACKAGE.glob("*/__init__.py")} - SHARED
    assert listed == {part: own_parts(part) - SHARED for part in folders}
    assert not [name for name in SHARED if f"`{name}" not in page]


def test_code_in_users_processes_needs_only_the_standard_library():
    for part in IN_USERS_PROCESSES:
        assert own_parts(part) <= IN_USERS_PROCESSES
        assert {name.split(".")[0] for name in IMPORTS[part]} <= {"whichmode", *sys.stdlib_module_names}


def test_nothing_imports_torch_or_its_libraries():
    imported = {name.split(".")[0] for names in IMPORTS.values() for name in names}
    assert "yaml" in imported
    assert not imported & {"torch", "accelerate", "transformers", "lightning", "deepspeed"}
