"""Thins a job's metrics to curves of few points, which still show every spike."""

from collections import defaultdict

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from rowwise_tasks.store.schema import Metric

Curves = dict[str, list[tuple[int, float]]]


def thinned(
    session: Session, job_id: str, points: int, after: int, first: int, last: int
) -> tuple[Curves, int]:
    """Return a job's curves by metric, and the highest id among their points.

    A longer curve than `points` is cut into equal runs of steps. Each run gives its highest value
    at its first step, and its lowest at its last.

    Args:
        session: The session to query in.
        job_id: The job's id.
        points: About the most points that a curve may have.
        after: Only metrics with a higher id are read.
        first: The first step to include.
        last: The last step to include.
    """
    within: list[ColumnElement[bool]] = [
        Metric.job_id == job_id,
        Metric.id > after,
        Metric.iterations.between(first, last),
    ]
    steps = func.min(Metric.iterations), func.max(Metric.iterations)
    extents = select(Metric.name, func.count(), *steps, func.max(Metric.id)).where(*within)
    curves: Curves = defaultdict(list)
    for name, count, low, high, newest in session.execute(extents.group_by(Metric.name)).all():
        after, width = (
            max(after, newest),
            1 if count <= points else (high - low) // (points // 2) + 1,
        )
        run = ((Metric.iterations - low) // width).label("run")
        runs = select(run, *steps, func.max(Metric.value), func.min(Metric.value))
        runs = runs.where(*within, Metric.name == name)
        for _, start, end, most, least in session.execute(runs.group_by("run").order_by("run")):
            curves[name] += [(start, most)] if start == end else [(start, most), (end, least)]
    return curves, after
