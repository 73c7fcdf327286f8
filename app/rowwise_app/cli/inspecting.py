"""The commands that list, show, follow, cancel and delete jobs and sweeps."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Annotated

import typer

from rowwise_app.cli import arguments as flags
from rowwise_app.cli import naming, reports
from rowwise_app.cli.connecting import connect
from rowwise_app.cli.following import INTERRUPTED, wait
from rowwise_app.client.paths import kind_of
from rowwise_app.client.progress import printable, say

_LOG_SECONDS = 1


def jobs(
    status: Annotated[
        str | None, typer.Option(help="queued, running, succeeded, failed or cancelled.")
    ] = None,
    tag: Annotated[str | None, typer.Option(help="List only the jobs with this tag.")] = None,
    search: Annotated[
        str | None, typer.Option(help="Words to find in a name, an id or a tag.")
    ] = None,
    by: Annotated[str | None, typer.Option(help="List only the jobs of this API key.")] = None,
    limit: Annotated[int, typer.Option(min=0, help="The most jobs to list. 0 lists all.")] = 20,
    as_json: flags.AsJson = False,
) -> None:
    """List jobs, newest first."""
    with connect() as client:
        matches = client.jobs(status=status, tag=tag, search=search, created_by=by)
        listed, more = list(islice(matches, limit or None)), next(matches, None)
    reports.show(listed, as_json, reports.job_table(listed))
    if more:
        say("There are more. --limit 0 lists all.")


def show(id_: flags.JobOrSweep, as_json: flags.AsJson = False) -> None:
    """Show a job with its optimizers, tables and checkpoints, or a sweep with its trials."""
    with connect() as client:
        id_ = naming.resolved(client, id_)
        if naming.is_sweep(id_):
            sweep = client.sweep(id_)
            reports.show(sweep, as_json, reports.sweep_lines(sweep, trials=True))
        else:
            job = client.job(id_)
            lines = [*reports.job_details(job, client.layout(id_), client.checkpoints(id_))]
            if job["spec"]["data"].get("segments") or job["spec"].get("trees"):
                report = client.report(id_)
                lines += [*reports.part_lines(report), *reports.segment_lines(report)]
            reports.show(job, as_json, lines)


def watch(id_: flags.JobOrSweep, as_json: flags.AsJson = False) -> None:
    """Follow a job or a sweep to its end. Ctrl-C leaves it running."""
    with connect() as client:
        id_ = naming.resolved(client, id_)
        with _interrupt_leaves_running(id_):
            ended = wait(client, id_, show=True)
            reports.show_outcome(ended, as_json)
    raise typer.Exit(int(ended["status"] != "succeeded"))


def logs(
    job_id: flags.JobId,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing until the job ends.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a list or, when following, an object a line.")
    ] = False,
) -> None:
    """Print the output of a job's trainers."""
    with connect() as client:
        job_id = naming.resolved(client, job_id)
        if as_json and not follow:
            reports.show(client.logs(job_id), as_json, [])
            return
        seen, is_last = None, False
        with _interrupt_leaves_running(job_id):
            while not is_last:
                is_last = not follow or bool(client.job(job_id)["ended_at"])
                time.sleep(_LOG_SECONDS * follow)  # The last lines come just after the job's end.
                for line in client.logs(job_id, after=seen):
                    typer.echo(json.dumps(line) if as_json else printable(line["text"]))
                    seen = line["id"]


def cancel(id_: flags.JobOrSweep, as_json: flags.AsJson = False) -> None:
    """Stop a job at a checkpoint, or a sweep and its trials, and wait until it has stopped."""
    with connect() as client:
        id_ = naming.resolved(client, id_)
        (client.cancel_sweep if naming.is_sweep(id_) else client.cancel)(id_)
        try:
            reports.show_outcome(wait(client, id_, show=False), as_json)
        except KeyboardInterrupt:
            say(f"{id_} is still stopping. To follow it: rowwise watch {id_}")
            raise typer.Exit(INTERRUPTED) from None
        if not naming.is_sweep(id_) and client.checkpoints(id_):
            say(f"To go on: rowwise restore {id_}")


def delete(
    ids: Annotated[
        list[str],
        typer.Argument(metavar="ID...", help="Ids of jobs, sweeps or data sets, or models' names."),
    ],
    as_json: flags.AsJson = False,
) -> None:
    """Delete jobs, sweeps, data sets or model names, in order, stopping at the first refusal."""
    deleted = []
    with connect() as client:
        deleters = {
            "job": client.delete_job,
            "sweep": client.delete_sweep,
            "data": client.delete_dataset,
        }
        try:
            for id_ in [naming.exact(client, given) for given in ids]:
                deleters.get(kind_of(id_), client.delete_model)(id_)
                deleted.append(id_)
        finally:
            if deleted:
                reports.show({"deleted": deleted}, as_json, (f"Deleted {x}." for x in deleted))


@contextmanager
def _interrupt_leaves_running(id_: str) -> Iterator[None]:
    """On Ctrl-C, say that the job or sweep is still running, and exit."""
    try:
        yield
    except KeyboardInterrupt:
        say(f"{id_} goes on. To follow it again: rowwise watch {id_}")
        say(f"To stop it: rowwise cancel {id_}")
        raise typer.Exit(INTERRUPTED) from None


COMMANDS = jobs, show, watch, logs, cancel, delete
