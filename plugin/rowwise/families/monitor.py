"""The metric by which evaluations, checkpoints and a sweep's trials are compared."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple, Self

TOTAL_LOSS = "total_loss"
_DIRECTIONS: dict[str, Literal[1, -1]] = {
    **dict.fromkeys(("auc", "gauc", "pr_auc", "recall", "ndcg"), 1),
    **dict.fromkeys(("rmse", "log_loss", "normalized_entropy", "calibration_error"), -1),
    TOTAL_LOSS: -1,
}


class Metric(NamedTuple):
    """A metric's name, with 1 if higher values are better and -1 if lower ones are."""

    name: str
    direction: Literal[1, -1]

    @classmethod
    def named(cls, name: str) -> Self:
        """Return the metric of a name such as `auc` or `click/ndcg_at_5`."""
        return cls(name, _DIRECTIONS[_kind_of(name)])

    def signed(self, values: Mapping[str, float]) -> float:
        """Return this metric among `values`, negated if need be so that higher is better."""
        return self.direction * values[self.name]


def has_direction(name: str) -> bool:
    """Return whether more, or less, of a metric is always better. A ratio is best at 1."""
    return _kind_of(name) in _DIRECTIONS


def _kind_of(name: str) -> str:
    return re.sub(r"_at_\d+$", "", name.rpartition("/")[2])
