"""What became of each case, and what that says about a device."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal, TypeAlias

# The start of the only reason for which a case may be skipped.
LACKS = "the device does not declare "

Outcome: TypeAlias = Literal["passed", "failed", "skipped", "known", "fixed"]


@dataclass(frozen=True)
class Result:
    """`case` is "area/file.py::name". `detail` says why it did not simply pass."""

    case: str
    outcome: Outcome
    detail: str = ""
    seconds: float = 0.0

    @property
    def area(self) -> str:
        return self.case.partition("/")[0]

    def judged(self, known: Mapping[str, str]) -> Result:
        """With the rule for skips, and the plugin's known failures, applied."""
        outcome, detail = self.outcome, self.detail
        if outcome == "skipped" and not detail.startswith(LACKS):
            outcome, detail = "failed", f"a required case was skipped: {detail}"
        for pattern, reason in known.items():
            is_listed = self.case == pattern or fnmatchcase(self.case, pattern)
            if is_listed and outcome in ("passed", "failed"):
                outcome, detail = "fixed" if outcome == "passed" else "known", reason
        return Result(self.case, outcome, detail, self.seconds)


@dataclass
class Run:
    """The suite on one device.

    Attributes:
        problem: Why no case ran, or not all that were asked for.
        is_error: Whether `problem` fails the command.
        is_whole: Whether every case was asked for.
    """

    device: str
    results: list[Result] = field(default_factory=list)
    problem: str = ""
    is_error: bool = False
    is_whole: bool = True

    def having(self, outcome: Outcome) -> list[Result]:
        return [result for result in self.results if result.outcome == outcome]

    @property
    def has_failed(self) -> bool:
        return self.is_error or bool(self.having("failed"))

    @property
    def verdict(self) -> str:
        if not self.results:
            return "not run"
        if self.has_failed:
            return "not conformant"
        if self.having("known"):
            return "not conformant, with known failures only"
        return "conformant" if self.is_whole else "passed a part of the suite"
