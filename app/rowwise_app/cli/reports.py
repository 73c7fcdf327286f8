"""Formats jobs, sweeps and validation results as text for people, or as JSON."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import typer
from rich.console import Console
from rich.filesize import decimal as in_bytes
from rich.table import Table

from rowwise_app.client import Json
from rowwise_app.client.answers import Checkpoint, Job, Metrics, ModelWithHistory, Sweep, Validation
from rowwise_app.client.progress import format_metrics, headline, printable, trial_line

_WIDE = 1000
_METRICS_A_LINE = 2


def show(value: Any, as_json: bool, lines: Iterable[str]) -> None:
    """Print `value` as JSON, or else the lines that describe it."""
    typer.echo(json.dumps(value, indent=2) if as_json else printable("\n".join(lines)))


def show_outcome(ended: Any, as_json: bool) -> None:
    """Print how a job or a sweep ended."""
    show(ended, as_json, sweep_lines(ended) if "trials" in ended else job_lines(ended))


def job_lines(job: Job) -> Iterator[str]:
    """Yield a summary of a job: its status, its progress and its metrics."""
    step = "" if job["kind"] == "evaluation" else f" at step {job['iterations']}"
    of_total = f" of {job['total_iterations']}" * bool(
        job["total_iterations"] and not job["ended_at"]
    )
    yield f"{job['name']} ({job['id']}) {job['status']}{step}{of_total}."
    if job["waiting_for"]:
        yield f"Waiting for: {job['waiting_for']}"
    if job["stale_count"]:
        dropped = f"{job['stale_count']} of {job['stale_count'] + job['iterations']}"
        yield f"Stale gradients dropped: {dropped} (stale_share {job['stale_share']:.3f})"
    splits = [
        ("Latest validation", job["metrics"], {}),
        ("Best checkpoint", job["best_metrics"], job["baseline_metrics"]),
        ("Test", job["test_metrics"], job["test_baseline_metrics"]),
    ]
    if any(len(metrics) > _METRICS_A_LINE for _, metrics, _ in splits):
        pairs = [x for title, own, base in splits for x in ((title, own), ("Baseline", base))]
        yield from side_by_side([(title, metrics) for title, metrics in pairs if metrics])
        return
    for title, metrics, baseline in splits:
        if metrics:
            yield (
                f"{title}: {format_metrics(metrics)}"
                + f" (baseline: {format_metrics(baseline)})" * bool(baseline)
            )


def side_by_side(columns: list[tuple[str, Metrics]]) -> list[str]:
    """Return the lines of a table with a row for each metric, and a column for each title."""
    names = dict.fromkeys(name for _, metrics in columns for name in metrics)
    rows = ([name, *(_metric(metrics, name) for _, metrics in columns)] for name in names)
    return table(["Metric", *(title for title, _ in columns)], rows)


def part_lines(report: Json) -> Iterator[str]:
    """Yield the weight of a model's trees, and the metrics of its network and its trees alone."""
    found = {split: own["parts"] for split, own in report.items() if own and own.get("parts")}
    if not found:
        return
    yield ""
    parts = next(iter(found.values()))  # All splits have the same counts and weights.
    for label, count in parts["tree_counts"].items():
        weight = parts["tree_weights"][label]
        yield f"{count:,} trees predict {label}, and their weight in the blend is {weight:.0%}."
    yield from side_by_side(
        [
            (f"{part.capitalize()} alone ({split})", own[part])
            for split, own in found.items()
            for part in ("network", "trees")
        ]
    )


def segment_lines(report: Json) -> Iterator[str]:
    """Yield a table for each column of `data.segments`, on each split."""
    for split, own in report.items():
        for column, segments in own["segments"].items() if own else ():
            names = dict.fromkeys(name for each in segments for name in each["metrics"])
            rows = (
                [
                    {None: "(all others)", "": "(blank)"}.get(each["value"], each["value"]),
                    each["rows"],
                    *(_metric(each["metrics"], name) for name in names),
                ]
                for each in segments
            )
            yield from table([f"{column} ({split})", "Rows", *names], rows)


def _metric(metrics: Metrics, name: str) -> str:
    return f"{metrics[name]:.4f}" if name in metrics else ""


def job_details(job: Job, layout: Json, checkpoints: list[Checkpoint]) -> Iterator[str]:
    """Yield a job's summary, followed by its optimizers, tables and checkpoints."""
    yield from job_lines(job)
    if job.get("runtime"):  # An older service does not say.
        yield f"Runtime: {job['runtime']}, on {job['device']}"
    if job["error"]:
        yield f"Error: {job['error']}"
    yield from (f"Warning: {warning}" for warning in job["warnings"])
    if job["tags"]:
        yield f"Tags: {', '.join(job['tags'])}"
    if job.get("created_by"):
        yield f"Made by: {job['created_by']}"
    if job.get("served_as"):
        yield f"Served as: {', '.join(job['served_as'])}"
    if job["parent_id"]:
        yield f"From: {job['parent_id']} ({job['kind'].replace('_', ' ')})"
    yield from table(
        ["Optimizer", "Type", "Variables", "Steps", "Rate", "Slots"],
        (
            [
                x["name"],
                x["type"],
                ", ".join(x["globs"]),
                x["iterations"],
                f"{x['learning_rate']:.3g}",
                _size(x["slot_bytes"]),
            ]
            for x in layout["optimizers"]
        ),
    )
    yield from table(
        ["Table", "Rows", "Width", "Weights", "Unknown ids"],
        (
            [
                x["name"],
                x["rows"] or "",
                x["width"],
                _size(x["weight_bytes"]),
                ", ".join(f"{split} {share:.1%}" for split, share in x["unknown_share"].items()),
            ]
            for x in layout["tables"]
        ),
    )
    yield from table(
        ["Checkpoint", "Step", "Stored", "Validation"],
        (
            [
                x["id"],
                x["iterations"],
                _size(x["stored_bytes"]),
                headline(x["metrics"], job.get("monitor")) + " (best)" * x["best"],
            ]
            for x in checkpoints
        ),
    )


def job_table(jobs: list[Job]) -> list[str]:
    """Return the lines of a table with one row for each job."""

    def cells(job: Job) -> list[Any]:
        total = job["total_iterations"]
        scores = headline(job["best_metrics"] or job["test_metrics"], job.get("monitor"))
        steps = f"{job['iterations']}/{total}" if total else ""
        kind, when = job["kind"].replace("_", " "), minute(job["created_at"])
        return [job["id"], job["name"], kind, job["status"], steps, scores, when]

    headings = ["Id", "Name", "Kind", "Status", "Steps", "Score", "Created"]
    return table(headings, map(cells, jobs))[1:] or ["No jobs."]


def sweep_lines(sweep: Sweep, trials: bool = False) -> Iterator[str]:
    """Yield a summary of a sweep and, with `trials`, a line for each trial."""
    begun = f"{len(sweep['trials'])} of {sweep['total_trials']} trials"
    yield f"{sweep['name']} ({sweep['id']}) {sweep['status']}, with {begun}."
    if sweep.get("waiting_for"):
        yield f"Waiting for: {sweep['waiting_for']}"
    if trials:
        yield from (trial_line(trial, sweep.get("monitor")) for trial in sweep["trials"])
        yield from filter(None, [sweep["error"]])
    if sweep["best_metrics"]:
        best = sweep["best_job_id"] or "a deleted job"
        yield f"Best: {best}, {format_metrics(sweep['best_metrics'])}"
        yield from (f"  {pointer}: {value}" for pointer, value in sweep["best_values"].items())


def model_lines(model: ModelWithHistory) -> Iterator[str]:
    """Yield the job that a name points at, and a line for each switch."""
    yield f"{model['name']} points at {model['job_id']}."
    for x in model["history"]:
        by = f"  by {x['created_by']}" if x.get("created_by") else ""
        yield f"  {x['version']}  {x['job_id']}  {x['created_at']}{by}"


def plan_lines(plan: Validation) -> Iterator[str]:
    """Yield a valid spec's memory needs, its warnings and a table of its variables."""
    yield f"The spec is valid. Its job needs about {in_bytes(plan['memory_bytes'])} of memory."
    if on_device := plan.get("device_memory_bytes"):
        yield f"It also needs about {in_bytes(on_device)} on each device."
    yield from (f"Warning: {warning}" for warning in plan["warnings"])
    yield from table(
        ["Variable", "Shape", "Optimizer", "Slots"],
        (
            [x["path"], " × ".join(map(str, x["shape"])), x["owner"], _size(x["slot_bytes"])]
            for x in plan["variables"]
        ),
    )


def minute(time: str) -> str:
    """Format one of the API's times, in the local time zone."""
    return f"{datetime.fromisoformat(time).astimezone():%Y-%m-%d %H:%M}"


def _size(count: int | None) -> str:
    return "" if count is None else in_bytes(count)


def table(headings: list[str], rows: Iterable[list[Any]]) -> list[str]:
    """Return a blank line and a table's lines, or nothing if it has no rows.

    The console is very wide, so that no id is ever cut or wrapped.
    """
    grid = Table(*map(printable, headings), box=None, pad_edge=False)
    for row in rows:
        grid.add_row(*(printable(str(cell)).replace("\n", " ") for cell in row))
    console = Console(width=_WIDE, markup=False, emoji=False, color_system=None)
    with console.capture() as captured:
        console.print(grid)
    return ["", *map(str.rstrip, captured.get().splitlines())] if grid.row_count else []
