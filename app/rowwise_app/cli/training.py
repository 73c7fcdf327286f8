"""The commands that lead from a file to a trained job."""

import json
import os
from pathlib import Path
from typing import Annotated

import typer

from rowwise_app.cli import arguments as flags
from rowwise_app.cli import following, naming, outputs, reports, spec_file
from rowwise_app.cli.connecting import connect, start_workers
from rowwise_app.cli.uploads import Uploads
from rowwise_app.client import ApiError, Json
from rowwise_app.client.progress import say
from rowwise_tasks.errors import Refusal

Spec = Annotated[Path, typer.Argument(help="A job spec, in JSON or YAML.")]
Builder = Annotated[
    Path | None,
    typer.Option(
        exists=True,
        dir_okay=False,
        help="A Python file whose function build() returns the Keras model. Not with ROWWISE_URL.",
    ),
]


@flags.with_format_flags
def init(
    file: flags.File,
    label: Annotated[str | None, typer.Option(help="The column to predict.")] = None,
    positive_label: Annotated[
        list[str] | None, typer.Option(help="A text label that counts as 1. May be repeated.")
    ] = None,
    user: Annotated[
        str | None, typer.Option(help="The column of users. With --item and no label: retrieval.")
    ] = None,
    item: Annotated[str | None, typer.Option(help="The column of items.")] = None,
    time: Annotated[
        str | None,
        typer.Option(
            help="A column of times to split the rows by. With no label: next-item prediction."
        ),
    ] = None,
    output: flags.Output = None,
    as_json: flags.AsJson = False,
    *,
    file_format: Json,
) -> None:
    """Print a spec for a file, with its columns, tables and optimizers inferred from the data."""
    from rowwise_app.cli import local_files
    from rowwise_tasks.spec.data import Format
    from rowwise_tasks.suggestion.as_yaml import as_yaml
    from rowwise_tasks.suggestion.spec import Goal, suggest

    if output and output.is_file():
        raise Refusal(f"{output} exists already. Name another file, or remove it first.")
    # A spec's files are relative to it, and where a printed one will lie is unknown.
    location = (
        os.path.relpath(file.resolve(), output.resolve().parent) if output else str(file.absolute())
    )
    with local_files.in_terms_of_flags():
        form = Format(**file_format)
        goal = Goal(
            label=label,
            positive_label=positive_label or None,
            user=user,
            item=item,
            time=time,
            format=form,
        )
        suggestion = suggest(local_files.sources_of(file), file.absolute().name, location, goal)
    for warning in suggestion.warnings:
        say(f"Warning: {local_files.with_flags(warning)}")
    for column, why in suggestion.left_out.items():
        say(f"Left out {column!r}: {local_files.with_flags(why)}.")
    if (chosen := suggestion.spec["data"].get("positive_label")) and not positive_label:
        say(f"{chosen[0]!r} is taken as positive. To change that, give --positive-label.")
    kinds = suggestion.spec["data"].get("transforms", {})
    if not time and (times := [name for name, x in kinds.items() if x["type"] == "calendar"]):
        say(f"The model gets the hour and weekday of {times[0]!r}. To split by it, give --time.")
    is_json = as_json or (output is not None and output.suffix.lower() == ".json")
    with outputs.writing(output) as written:
        written.write(
            (
                json.dumps(suggestion.spec, indent=2) + "\n" if is_json else as_yaml(suggestion)
            ).encode()
        )


def validate(
    spec: Spec,
    changes: flags.Changes = None,
    builder: Builder = None,
    as_json: flags.AsJson = False,
) -> None:
    """Check a spec against its files, and show each variable's optimizer. No job is made."""
    document = _with_builder(_changed(spec_file.read(spec), changes), builder)
    with connect() as client, Uploads(client, spec.parent) as uploads:
        try:
            plan = client.validate(uploads.upload_sources(document))
        except ApiError as error:
            if as_json and error.faults:
                reports.show({"errors": error.faults}, as_json, [])
            raise
        uploads.delete_new()
    reports.show(plan, as_json, reports.plan_lines(plan))


def train(
    spec: Spec,
    changes: flags.Changes = None,
    builder: Builder = None,
    detach: flags.Detach = False,
    as_json: flags.AsJson = False,
) -> None:
    """Upload a spec's files, run its job, and show its progress."""
    document = _with_builder(_changed(spec_file.read(spec), changes), builder)
    with connect(0 if detach else 1, document.get("accelerator")) as client:
        with Uploads(client, spec.parent) as uploads:
            job = client.submit(uploads.upload_sources(document))
        following.follow(client, job, as_json, detach)


def restore(
    job_id: flags.JobId,
    checkpoint: Annotated[
        str | None, typer.Option(help="The checkpoint's id. By default, the latest.")
    ] = None,
    changes: flags.Changes = None,
    detach: flags.Detach = False,
    as_json: flags.AsJson = False,
) -> None:
    """Continue training from a job's checkpoint, as a new job."""
    overrides = spec_file.patch_of(changes or [])
    with connect() as client:
        job_id = naming.resolved(client, job_id)
        accelerator = overrides.get("accelerator") or client.job(job_id)["spec"]["accelerator"]
        start_workers(client, 0 if detach else 1, accelerator)
        following.follow(client, client.restore(job_id, checkpoint, overrides), as_json, detach)


def sweep(
    file: Annotated[
        Path,
        typer.Argument(
            help="JSON or YAML with `spec`, which may be a file's name, `space` and `trials`."
        ),
    ],
    trials: Annotated[
        int | None, typer.Option(help="How many trials to run, in place of the file's.")
    ] = None,
    parallel: Annotated[int | None, typer.Option(help="How many trials run at once.")] = None,
    builder: Builder = None,
    detach: flags.Detach = False,
    as_json: flags.AsJson = False,
) -> None:
    """Search for a spec's best hyperparameters, and name the best job."""
    from rowwise_tasks.machine import usable_cores

    request, folder = spec_file.read(file), file.parent
    request |= {key: x for key, x in (("trials", trials), ("parallel", parallel)) if x is not None}
    if isinstance(spec := request.get("spec"), str):
        path = folder / spec
        spec, folder = spec_file.read(path), path.parent
    if not isinstance(spec, dict):
        raise Refusal(
            f"{file} needs `spec`, a job's spec or its file, beside `space` and `trials`."
        )
    spec, at_once = _with_builder(spec, builder), request.get("parallel")
    workers = max(1, min(at_once, usable_cores())) if isinstance(at_once, int) else 1
    with connect(0 if detach else workers, spec.get("accelerator")) as client:
        with Uploads(client, folder) as uploads:
            started = client.submit_sweep(request | {"spec": uploads.upload_sources(spec)})
        following.follow(client, started, as_json, detach)


def schema(_: flags.AsJson = True) -> None:
    """Print the spec's JSON Schema, for editors."""
    from rowwise_tasks.spec.json_schema import spec_schema

    reports.show(spec_schema(), True, [])


def _with_builder(document: Json, file: Path | None) -> Json:
    """Return the spec with the `--builder` flag applied."""
    if file is None:
        return document
    from rowwise_app.cli import local_builders
    from rowwise_tasks.config import Config

    return local_builders.install(Config.load(), file, document)


def _changed(document: Json, changes: list[str] | None) -> Json:
    """Return the spec with the `--set` flags applied."""
    return spec_file.changed(document, changes) if changes else document


COMMANDS = init, validate, train, restore, sweep, schema
