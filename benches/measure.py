"""What the files in rows/ are written with. Each has a list, ROWS."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from callgrind import instructions
from harness import compiler
from harness.compiler import Flag
from harness.process import Setup
from harness.shim import Shim

PROGRAMS = Path(__file__).parent / "programs"
REPEATS = 1000


@dataclass(frozen=True)
class Cost:
    """Without the library and with it. In instructions, unless the row's name gives a unit."""

    without: int
    shimmed: int

    @property
    def added(self) -> int:
        return self.shimmed - self.without


@dataclass(frozen=True)
class Percent:
    """A limit that is a share of the cost without the library."""

    value: int


@dataclass(frozen=True)
class Share:
    """A limit on the whole cost with the library: so many times that without it, plus `more`."""

    factor: float
    more: int = 0


@dataclass(frozen=True)
class Row:
    name: str
    # Given the release build, and an empty folder of its own.
    measure: Callable[[Shim, Path], Cost]
    limit: int | Percent | Share | None = None  # on what is added
    slow: bool = False  # it takes long, so only `--slow` runs it

    def allowance(self, cost: Cost) -> int | None:
        if isinstance(self.limit, Percent):
            return cost.without * self.limit.value // 100
        if isinstance(self.limit, Share):
            return int(cost.without * self.limit.factor) + self.limit.more - cost.without
        return self.limit


def stepper(source: Path, *flags: Flag, repeats: int = REPEATS) -> Path:
    """A program that repeats the `step` of `source`: see programs/repeat.c."""
    sources = [source, PROGRAMS / "repeat.c"]
    return compiler.program(source.stem, sources, f"-DREPEATS={repeats}", *flags)


def in_one_step(
    command: Sequence[object], setup: Setup, *uncounted: str, repeats: int = REPEATS
) -> int:
    """The instructions of a `stepper`'s step, once its symbols are bound, less some functions'."""
    return round(instructions(command, setup, inside=["repeat_step", *uncounted]) / repeats)


def per_step(command: Sequence[object], shim: Setup, machine: Setup, *uncounted: str) -> Cost:
    """The cost of one step of a `stepper`."""
    return Cost(*(in_one_step(command, setup, *uncounted) for setup in (machine, shim + machine)))


def per_process(command: Sequence[object], shim: Setup, machine: Setup) -> Cost:
    """The cost of a whole run, the dynamic loader's work included."""
    return Cost(instructions(command, machine), instructions(command, shim + machine))
