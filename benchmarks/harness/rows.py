"""The classes with which each subject declares its rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

Venv: TypeAlias = Literal["ours", "peers", "other commit"]


class Unit(NamedTuple):
    name: str
    convert: Callable[[float], float]
    """Turns the value of a measurement into this unit."""


MS = Unit("ms", lambda seconds: seconds * 1e3)
US = Unit("µs", lambda seconds: seconds * 1e6)
TIMES_AS_LONG = Unit("times as long", lambda ratio: ratio)
MORE_TIME = Unit("% more time", lambda ratio: (ratio - 1) * 100)


def rate(name: str, amount: float) -> Unit:
    """The unit of a row whose contenders do `amount` in the time that they report."""
    return Unit(name, lambda seconds: amount / seconds)


@dataclass(frozen=True)
class Contender:
    """A function that returns a `Measurement`.

    Contenders that differ only in their label are equal, so rows can share their turns.
    """

    label: str = field(compare=False)
    entry: str
    """As in "dispatch.ours:replay:cpu": a module, a function, and its arguments."""
    venv: Venv = "peers"
    variables: tuple[tuple[str, str], ...] = ()
    """Environment variables for its process."""
    oracle: "Contender | None" = None
    """Replaces the row's oracle, for a contender that should produce other tokens."""


def ours(entry: str, label: str = "runtime-core") -> Contender:
    """A contender that runs in the environment in which runtime-core is installed."""
    return Contender(label, entry, "ours")


@dataclass(frozen=True)
class Row:
    """One figure and its target, which is a `limit`, a `slowdown` or a `speedup`."""

    name: str
    title: str
    unit: Unit
    ours: Contender
    peers: tuple[Contender, ...] = ()
    limit: float | None = None
    """The most that ours may reach, in `unit`. Such a row has no peers."""
    slowdown: float | None = None
    """Ours may take up to this many times as much as the best peer."""
    speedup: float = 1
    """Ours must be at least this many times as fast as the fastest peer."""
    oracle: Contender | None = None
    """Gives the tokens that the others must produce. It is not timed."""
    rss_limit_bytes: int | None = None
    ceiling: Contender | None = None
    """Measures the least time that the hardware allows."""
    ceiling_share: float = 1
    """Reaching this share of the ceiling's speed also meets the target."""
    enough_s: float | None = None
    """A time below this also meets the target, whatever the peers take."""

    @property
    def contenders(self) -> tuple[Contender, ...]:
        """The contenders that are timed, which leaves out the oracle."""
        return (self.ours, *self.peers, *([self.ceiling] if self.ceiling else []))

    def oracle_of(self, contender: Contender) -> Contender | None:
        return None if contender == self.ceiling else contender.oracle or self.oracle


def checks_row(row: Row, module: str) -> Row:
    """The row for what bounds checks add to `row`, which `module.ratio` measures."""
    return Row(
        name=f"{row.name}-checks",
        title=f"{row.title}: bounds checks",
        unit=MORE_TIME,
        ours=ours(f"{module}:ratio:{row.name}"),
        limit=10,
    )


@dataclass(frozen=True)
class Mean:
    """A target for the geometric mean of the speed-ups of some rows."""

    name: str
    title: str
    rows: tuple[Row, ...]
    speedup: float
