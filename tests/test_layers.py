"""Imports go one way, lazy ones included."""

import ast
from graphlib import TopologicalSorter

import pytest
from radon.complexity import cc_visit

from support.commands import ROOT

PACKAGE = ROOT / "exporters/logexport"
BASE = {
    "conditions",
    "markup",
    "errors",
    "explanation",
    "limits",
    "model",
    "options",
    "timeout",
    "redact",
    "retrying",
    "tfrecord",
    "callbacks",
    "wandb_framing",
}
# What each stage may import, besides itself and the base.
MAY_IMPORT = {
    "sources": set(),
    "normalize": set(),
    "backends": set(),
    "formats": {"sources", "normalize"},
    "matching": {"sources", "normalize"},
    "merging": {"sources", "normalize", "formats", "matching"},
    "exporting": {"sources", "normalize", "formats", "matching", "merging", "backends"},
} | {name: set() for name in BASE}


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


MODULES = {module_name(path): path for path in PACKAGE.rglob("*.py")}


def imports_of(module):
    found = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in MODULES else node.module for name in inner}
    return found & MODULES.keys()


def stage_of(module):
    return f"{module}.".split(".")[1]


def test_no_import_is_circular():
    graph = {module: imports_of(module) for module in MODULES}
    assert set(TopologicalSorter(graph).static_order()) == MODULES.keys()


@pytest.mark.parametrize("stage", sorted(MAY_IMPORT))
def test_a_stage_imports_only_those_below_it(stage):
    used = {stage_of(i) for m in MODULES if stage_of(m) == stage for i in imports_of(m)}
    assert used - BASE - {stage} <= MAY_IMPORT[stage]


@pytest.mark.parametrize("stage", ["matching", "merging", "exporting"])
def test_no_function_that_decides_has_more_than_ten_branches(stage):
    """By cyclomatic complexity, in which `and`, `or` and comprehensions are branches too."""
    blocks = (
        b for path in (PACKAGE / stage).glob("*.py") for b in cc_visit(path.read_text("utf-8"))
    )
    assert [block.name for block in blocks if block.complexity > 10] == []
