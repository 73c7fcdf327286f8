"""Progress bars and messages. They go to standard error, to keep a program's output clean."""

import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING

from rich.console import Console

from rowwise_app.client.answers import Job, Metrics, Sweep, Trial
from rowwise_app.client.transport import ApiError

if TYPE_CHECKING:
    from rich.progress import Progress

    from rowwise_app.client.calls import Client

_console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
_SHOWN_EVENTS = {"prepared": "", "resumed": "", "pruned": "", "warning": "Warning: "}
"""The kinds of event to print, each with its prefix."""
_EVENT_SECONDS = 1
_LONG_WAIT_SECONDS = 10


def say(text: str) -> None:
    """Print a message for the user on standard error."""
    _console.print(printable(text))


def printable(text: str) -> str:
    """Escape control characters, so that a name or a cell cannot drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def format_metrics(metrics: Metrics) -> str:
    """Return metrics as text, such as `auc 0.7512, log_loss 0.4410`."""
    return ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())


def headline(metrics: Metrics, monitor: str | None) -> str:
    """Return a few metrics as text: all of one or two, or else the monitored one."""
    is_long = len(metrics) > 2 and monitor in metrics
    return format_metrics({monitor: metrics[monitor]} if monitor and is_long else metrics)


def trial_line(trial: Trial, monitor: str | None = None) -> str:
    """Describe a trial's outcome and values in one line."""
    values = ", ".join(
        f"{pointer} {value:.4g}" if isinstance(value, float) else f"{pointer} {value}"
        for pointer, value in trial["values"].items()
    )
    outcome = trial["error"] or headline(trial["metrics"], monitor)
    status: str = "queued" if trial.get("waiting_for") else trial["status"]
    status = "stopping" if trial.get("is_stopping") else status
    return f"Trial {trial['number']} {status}{': ' * bool(outcome)}{outcome} ({values})"


def follow(client: "Client", states: Iterable[Job]) -> Job:
    """Show a job's progress bar and notable events, and return its last state."""
    seen, seen_at, began, reported_wait = None, 0.0, time.monotonic(), None
    with _bar() as bar:
        task = bar.add_task("queued", total=None, note="")
        for job in states:
            if job["ended_at"] or time.monotonic() - seen_at > _EVENT_SECONDS:
                seen, seen_at = _show_events(client, job["id"], seen), time.monotonic()
            if (
                job["waiting_for"] not in (None, reported_wait)
                and seen_at - began > _LONG_WAIT_SECONDS
            ):
                say(f"Waiting for: {(reported_wait := job['waiting_for'])}")
            stage, done, total = _stage(job)
            note = headline(job["metrics"], job.get("monitor"))
            if left := job.get("seconds_left"):
                note = f"{timedelta(seconds=round(min(left, 1e9)))} left  {note}"
            bar.update(task, description=printable(stage), completed=done, total=total, note=note)
    if job["error"]:
        say(f"Error: {job['error']}")
    return job


def follow_sweep(states: Iterable[Sweep]) -> Sweep:
    """Show a sweep's progress bar and each trial as it ends, and return its last state."""
    shown: set[int] = set()
    with _bar() as bar:
        task = bar.add_task("trials", total=None, note="")
        for sweep in states:
            for trial in sweep["trials"]:
                if trial["status"] != "running" and trial["number"] not in shown:
                    shown.add(trial["number"])
                    say(trial_line(trial, sweep.get("monitor")))
            note = printable(
                sweep["error"] or headline(sweep["best_metrics"], sweep.get("monitor"))
            )
            bar.update(task, completed=len(shown), total=sweep["total_trials"], note=note)
    if sweep["error"]:
        say(f"Error: {sweep['error']}")
    return sweep


def _bar() -> "Progress":
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=_console,
        redirect_stdout=False,
    )


def _stage(job: Job) -> tuple[str, float, int | None]:
    """Return the progress bar's label, completed amount and total."""
    if preparation := job["preparation"]:
        return preparation["stage"], 100 * preparation["share_done"], 100
    if job["kind"] == "evaluation":
        return job["status"], int(job["status"] == "succeeded"), 1
    is_starting = job["status"] == "running" and not job["total_iterations"]
    return "starting" if is_starting else job["status"], job["iterations"], job["total_iterations"]


def _show_events(client: "Client", job_id: str, seen: int | None) -> int | None:
    """Print the notable events after the id `seen`, and return the newest id."""
    with suppress(ApiError):  # The next poll of the job waits an outage out, or reports it.
        for event in client.events(job_id, after=seen):
            seen = event["id"]
            if event["kind"] in _SHOWN_EVENTS:
                say(_SHOWN_EVENTS[event["kind"]] + event["message"])
            elif event["kind"] == "queued" and event["attempt"]:
                say(f"Back in the queue. {event['message']}")
    return seen
