"""The counts that a jitted function keeps for its user."""

from __future__ import annotations


class Stats:
    """How often a jitted function has been recorded, and how often replayed.

    Attributes:
        reasons: Why each call after the first had to be recorded, oldest first. Only
            the latest 1,000 are kept.
    """

    def __init__(self) -> None:
        self.captures = self.replays = 0
        self.reasons: list[str] = []

    def __repr__(self) -> str:
        reasons = f", reasons={self.reasons}" if self.reasons else ""
        return f"Stats(captures={self.captures}, replays={self.replays}{reasons})"
