"""Every rule of the semantics and of the driver's contracts has a case."""

import importlib
import inspect
import math
import pkgutil
import re
from pathlib import Path

import pytest

from runtime_core import backend
from runtime_core_conformance import cases

SEMANTICS = Path(__file__).parents[3] / "docs/reference/semantics.md"
CONTRACTS = [backend.Driver, backend.Program, backend.Marker, backend.GraphRunner]
# These leave something open, so there is nothing that a device could get wrong.
EXEMPT = [
    "Shared and local arrays start with unspecified contents.",
    "The values that a race reads and leaves are unspecified.",
    "Only a barrier orders memory; a collective does not.",
    "It is not indivisible.",
]
# Parameters that only repeat a case for another type.
REPEATS = {"dtype", "source", "goal"}


def plain(text):
    """Without markup and line breaks."""
    text = re.sub(r"\*{1,2}(\w[\w ]*)\*{1,2}", r"\1", text).replace("`", "")
    return " ".join(text.split())


def rules_of_the_page():
    """Each sentence after the introduction, and each row of a table."""
    page = SEMANTICS.read_text(encoding="utf-8")
    for block in re.split(r"\n\n|\n- ", page[page.index("\n## ") :]):
        block = block.strip().removeprefix("- ")
        if block.startswith("| |"):
            # A grid is one rule.
            yield plain(block)
        elif block.startswith("|"):
            yield from map(plain, block.splitlines()[2:])
        elif block and not block.startswith("#"):
            yield from map(plain, re.split(r"(?<=\.)\s+", block))


def rules_of_the_contracts():
    for contract in CONTRACTS:
        methods = [getattr(contract, name) for name in vars(contract) if name[0] != "_"]
        for owner in (contract, *filter(inspect.isroutine, methods)):
            yield plain(owner.__doc__)


@pytest.fixture(scope="module")
def rules():
    return [*rules_of_the_page(), *rules_of_the_contracts()]


@pytest.fixture(scope="module")
def functions():
    found = []
    for module in pkgutil.walk_packages(cases.__path__, f"{cases.__name__}."):
        if ".test_" in module.name:
            names = vars(importlib.import_module(module.name))
            found += [names[name] for name in names if name.startswith("test_")]
    return found


@pytest.fixture(scope="module")
def quotations(functions):
    return {text for case in functions for text in getattr(case, "rules", ())}


def test_every_rule_is_quoted_by_a_case(rules, quotations):
    known = [*quotations, *EXEMPT]
    assert [rule for rule in rules if not any(text in rule for text in known)] == []


def test_every_quotation_names_exactly_one_rule(rules, quotations):
    counts = {
        text: sum(text in rule for rule in rules) for text in (*quotations, *EXEMPT)
    }
    assert {text: count for text, count in counts.items() if count != 1} == {}


def test_there_are_400_cases_without_counting_types(functions):
    def variants(case):
        marks = [m for m in getattr(case, "pytestmark", ()) if m.name == "parametrize"]
        return math.prod(len(m.args[1]) for m in marks if m.args[0] not in REPEATS)

    assert sum(map(variants, functions)) >= 400
