"""Draws the times that a run of the benchmark found, for the manual."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib import pyplot

from benchmarks.report import Findings

_TITLES = {
    "peers": "A training step",
    "bags": "A training step, with about 20 ids a feature",
    "fit": "A step of plain model.fit",
}
_OURS = "Rowwise", "EmbeddingCollection", "stacked", "swapped"


def draw(found: Mapping[str, Findings], path: Path) -> bool:
    """False if the run had none of the parts that are drawn."""
    panels = {title: found[part].timings for part, title in _TITLES.items() if part in found}
    if not panels:
        return False
    bars = [len(timings) for timings in panels.values()]
    size = 8, 0.3 * sum(bars) + 0.7 * len(bars)
    figure, axes = pyplot.subplots(
        len(bars), figsize=size, height_ratios=bars, squeeze=False, layout="constrained"
    )
    for axis, (title, timings) in zip(axes[:, 0], panels.items(), strict=True):
        for name, t in timings.items():
            colour = "#0b6bcb" if name.endswith(_OURS) else "#b4bcc4"
            spread = [[t.median_ms - t.q1_ms], [t.q3_ms - t.median_ms]]
            bar = axis.barh(name, t.median_ms, xerr=spread, color=colour)
            axis.bar_label(bar, [f"{t.median_ms:.1f}"], padding=4)
        axis.set_title(title, loc="left", fontweight="bold", fontsize=10)
        axis.invert_yaxis()
        axis.margins(x=0.1)
        axis.spines[["top", "right"]].set_visible(False)
    axes[-1, 0].set_xlabel("Median milliseconds, with quartiles. Less is better.")
    figure.savefig(path, dpi=110)
    return True
