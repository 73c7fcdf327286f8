"""Follows a job or a sweep that a command has queued, and handles Ctrl-C meanwhile."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import typer

from rowwise_app.cli import connecting, reports
from rowwise_app.cli.naming import is_sweep
from rowwise_app.client import ApiError, Client
from rowwise_app.client.answers import Job, Sweep
from rowwise_app.client.progress import say

INTERRUPTED = 130
_LOST = 3
"""The exit status when the service stops answering after the job was queued."""


def follow(client: Client, queued: Job | Sweep, as_json: bool, detach: bool = False) -> None:
    """Follow a newly queued job or sweep to its end, report it, and exit. Ctrl-C cancels it.

    The exit status is 0 only if it succeeded. With `detach`, this prints its id and returns.
    """
    id_ = queued["id"]
    if is_sweep(id_):  # A job's warnings are among its events, which the progress bar shows.
        for warning in queued["warnings"]:
            say(f"Warning: {warning}")
    if detach:
        return _detach(queued, as_json)
    status = 1
    with _announced(id_):
        try:
            ended = wait(client, id_, show=True)
        except KeyboardInterrupt:
            cancel = _cancel_sweep if is_sweep(id_) else _cancel_job
            ended, status = cancel(client, id_), INTERRUPTED
    reports.show_outcome(ended, as_json)
    raise typer.Exit(0 if ended["status"] == "succeeded" else status)


def wait(client: Client, id_: str, show: bool) -> Job | Sweep:
    """Return a job or a sweep once it has ended. `show` draws its progress meanwhile."""
    return (client.wait_for_sweep if is_sweep(id_) else client.wait)(id_, None, show)


@contextmanager
def _announced(id_: str) -> Iterator[None]:
    """Print the id now, and again if the wait breaks off, so that the user never loses it."""
    say(f"Queued {id_}.")
    try:
        yield
    except ApiError as error:
        say(f"Error: {error}\n{id_} may still run. To see: rowwise watch {id_}")
        raise typer.Exit(_LOST) from None
    except KeyboardInterrupt:
        say(f"{id_} may still be stopping. To see: rowwise show {id_}")
        raise typer.Exit(INTERRUPTED) from None


def _detach(queued: Job | Sweep, as_json: bool) -> None:
    if (waiting_for := queued.get("waiting_for")) and queued["spec"]["accelerator"] != "cpu":
        say(f"Waiting for: {waiting_for}")
    if connecting.is_embedded():
        say("It is queued. No service is running: `rowwise serve` starts one, with cpu workers.")
    else:
        say(f"It is queued. To follow it: rowwise watch {queued['id']}")
    reports.show(queued, as_json, [queued["id"]])


def _cancel_job(client: Client, job_id: str) -> Job:
    say(f"Stopping {job_id} at a checkpoint.")
    with suppress(ApiError):  # It may have ended this very moment.
        client.cancel(job_id)
    job = client.wait(job_id, show=False)
    if job["status"] == "cancelled" and client.checkpoints(job_id):
        say(f"To go on: rowwise restore {job_id}\nOver HTTP: POST /v1/jobs/{job_id}/restore")
    elif job["status"] == "cancelled":
        say("It had saved nothing yet. Run the same command to start again.")
    return job


def _cancel_sweep(client: Client, sweep_id: str) -> Sweep:
    say("Cancelling the sweep. Its trials stay, and `rowwise restore` goes on with one.")
    with suppress(ApiError):  # It may have ended this very moment.
        client.cancel_sweep(sweep_id)
    return client.wait_for_sweep(sweep_id, show=False)
