"""The outcome of each case, and the verdict on a device that follows from them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal, TypeAlias

# A case may be skipped only for a reason that starts with these words.
LACKS = "the device does not declare "

# A case on the plugin's list of known failures is "known" if it fails, else "fixed".
Outcome: TypeAlias = Literal["passed", "failed", "skipped", "known", "fixed"]


@dataclass(frozen=True)
class Result:
    """The outcome of one case.

    Attributes:
        case: Its id, as in "area/file.py::name".
        detail: The failure's report, or the reason for any other outcome but a pass.
    """

    case: str
    outcome: Outcome
    detail: str = ""
    seconds: float = 0.0

    @property
    def area(self) -> str:
        return self.case.partition("/")[0]

    def judged(self, known: Mapping[str, str]) -> Result:
        """Make a forbidden skip a failure, and apply the plugin's known failures."""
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
    """The results of the suite on one device.

    Attributes:
        problem: Why the run could not start, or stopped before its last case.
        is_error: Whether `problem` makes the command fail.
        is_whole: Whether every case of the suite was selected.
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
