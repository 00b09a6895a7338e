"""The ids by which cases cite rules.

A rule of the kernel semantics is cited by its anchor on that page, as in
"integer-division". A rule of the plugin interface is cited by the name of the class or
method whose docstring states it, as in "Driver.copy_in".
"""

from __future__ import annotations

import inspect
import textwrap
from operator import attrgetter

from runtime_core import backend

SEMANTICS_PAGE = "docs/reference/semantics.md"


def describe(rule: str) -> str:
    """Say where a rule is stated, and quote it if it is a docstring."""
    if rule.islower():
        return f"Rule {rule}: see {SEMANTICS_PAGE}#{rule}"
    docstring = inspect.getdoc(attrgetter(rule)(backend)) or ""
    return f"Rule runtime_core.backend.{rule}:\n{textwrap.indent(docstring, '    ')}"
