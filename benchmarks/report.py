"""What a part of the benchmark found, and how it is printed."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from rich.console import Console
from rich.table import Table

from benchmarks.race import Timing


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str = "×"
    at_least: float | None = None
    at_most: float | None = None

    @property
    def target(self) -> str:
        limits = ("≥", self.at_least), ("≤", self.at_most)
        return "".join(f"{sign} {x:.4g}{self.unit}" for sign, x in limits if x is not None)

    @property
    def is_met(self) -> bool:
        is_short = self.at_least is not None and self.value < self.at_least
        return not is_short and (self.at_most is None or self.value <= self.at_most)


class Check(NamedTuple):
    name: str
    passed: bool
    detail: str = ""


@dataclass
class Findings:
    timings: dict[str, Timing] = field(default_factory=dict)
    figures: list[Figure] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)

    @property
    def is_sound(self) -> bool:
        """Whether the results are right, however slow."""
        return all(check.passed for check in self.checks)

    @property
    def meets_targets(self) -> bool:
        return all(figure.is_met for figure in self.figures)

    def ratio(self, name: str, of: str, to: str, **target: float) -> None:
        value = self.timings[of].median_ms / self.timings[to].median_ms
        self.figures.append(Figure(name, value, **target))

    def same_loss(self, *names: str) -> None:
        """A contender that skipped work would be quicker, and would show it here."""
        losses = [self.timings[name].loss or 0.0 for name in names]
        spread = 100 * (max(losses) / min(losses) - 1)
        detail = f"They lie within {spread:.3f}%."
        self.checks.append(Check("The losses agree to 0.1%", spread <= 0.1, detail))

    def include(self, prefix: str, other: "Findings") -> None:
        """Add other findings to these, with a prefix before each name."""
        self.timings |= {f"{prefix}: {name}": timing for name, timing in other.timings.items()}
        self.figures += [replace(x, name=f"{prefix}: {x.name}") for x in other.figures]
        self.checks += [x._replace(name=f"{prefix}: {x.name}") for x in other.checks]

    def as_json(self) -> dict[str, Any]:
        return {
            "timings": {name: timing._asdict() for name, timing in self.timings.items()},
            "figures": [vars(figure) | {"is_met": figure.is_met} for figure in self.figures],
            "checks": [check._asdict() for check in self.checks],
        }


def show(title: str, found: Findings, console: Console, decimals: int = 1) -> None:
    console.rule(title)
    if found.timings:
        times = Table("", "Median ms", "Quartiles", "Loss", box=None)
        for name, t in found.timings.items():
            loss = "" if t.loss is None else f"{t.loss:.4f}"
            median, low, high = (f"{ms:.{decimals}f}" for ms in (t.median_ms, t.q1_ms, t.q3_ms))
            times.add_row(name, median, f"{low}–{high}", loss)
        console.print(times, "")
    figures = Table("", "Measured", "Target", "", box=None)
    for f in found.figures:
        verdict = "" if not f.target else "met" if f.is_met else "MISSED"
        figures.add_row(f.name, f"{f.value:.{2 if f.unit else 4}f}{f.unit}", f.target, verdict)
    if found.figures:
        console.print(figures)
    for name, passed, detail in found.checks:
        console.print(f"{'ok' if passed else 'FAILED':<7} {name}. {detail}".strip(), markup=False)
