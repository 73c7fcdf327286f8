"""The commands that use a trained model."""

import json
import math
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from rowwise_app.cli import arguments as flags
from rowwise_app.cli import following, naming, outputs, reports
from rowwise_app.cli.connecting import connect, start_workers
from rowwise_app.cli.uploads import Uploads
from rowwise_app.client import ApiError, Client, Json
from rowwise_app.client.answers import Job
from rowwise_app.client.progress import say
from rowwise_tasks.errors import Refusal

_JUDGED_BY = "task", "label", "labels", "positive_label", "weight_column", "group_column"
ItemColumn = Annotated[
    str | None, typer.Option(help="The items' id column. By default, the spec's data.item.")
]


@flags.with_format_flags
def predict(
    job_id: flags.JobId,
    file: flags.File,
    output: flags.Output = None,
    as_json: flags.AsJson = False,
    *,
    file_format: Json,
) -> None:
    """Write a file's rows as CSV, in order, each with the job's prediction."""
    from rowwise_app.cli import csv_output, local_files, scoring

    with (
        connect() as client,
        local_files.in_terms_of_flags(),
        csv_output.writing(output, as_json) as out,
    ):
        scoring.score(client, _job(client, job_id), file, file_format, out)


@flags.with_format_flags
def recommend(
    job_id: flags.JobId,
    file: flags.File,
    k: Annotated[int, typer.Option("-k", "--k", min=1, help="The length of a list.")] = 10,
    column: Annotated[
        str | None,
        typer.Option(help="The id column to recommend. By default, the one that the file lacks."),
    ] = None,
    exclude_seen: Annotated[
        bool,
        typer.Option(
            "--exclude-seen/--include-seen",
            help="Whether to leave out the items that a user had in the training rows.",
        ),
    ] = True,
    candidates: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            dir_okay=False,
            help="A file of the ids to choose from, under a header with the listed column's name.",
        ),
    ] = None,
    rank_by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LABEL[=WEIGHT]",
            help="Of several labels, one to rank by. Repeat it for a weighted sum.",
        ),
    ] = None,
    candidates_column: Annotated[
        str | None, typer.Option(help="A column with each row's own candidates, as in a|b|c.")
    ] = None,
    exclude: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            dir_okay=False,
            help="A file of ids never to list, like that of --candidates.",
        ),
    ] = None,
    approximate: Annotated[
        bool,
        typer.Option("--approximate", help="Search an index, which is faster but may miss items."),
    ] = False,
    rerank: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A second model, to order the first one's best."),
    ] = None,
    rerank_top: Annotated[
        int | None,
        typer.Option(min=1, help="How many items the second model gets. By default 200."),
    ] = None,
    output: flags.Output = None,
    as_json: flags.AsJson = False,
    *,
    file_format: Json,
) -> None:
    """Write the best items for each row of a file of users, as CSV with a line for each item."""
    from rowwise_app.cli import csv_output, local_files, scoring

    if (
        output
        and output.is_file()
        and any(map(output.samefile, filter(None, (file, candidates, exclude))))
    ):
        raise Refusal(f"The lists would replace {output}, which is read. Give another --output.")
    if candidates and candidates_column:
        raise Refusal("Give --candidates or --candidates-column, and not both.")
    if rerank and (rerank_top or 200) < k:
        raise Refusal(f"The second model needs at least {k} items to list. Raise --rerank-top.")
    if rerank_top and not rerank:
        raise Refusal("--rerank-top needs --rerank.")
    options = scoring.RecommendOptions(
        k,
        column,
        exclude_seen,
        candidates,
        _weights(rank_by),
        exclude,
        approximate,
        candidates_column,
    )
    with (
        connect() as client,
        local_files.in_terms_of_flags(),
        csv_output.writing(output, as_json) as out,
    ):
        if rerank:
            options = options._replace(reranker=_job(client, rerank), rerank_top=rerank_top or 200)
        scoring.recommend(client, _job(client, job_id), file, file_format, options, out)


def similar(
    job_id: flags.JobId,
    ids: Annotated[list[str], typer.Argument(help="The items to find others for.")],
    k: Annotated[int, typer.Option("-k", "--k", min=1, help="The length of a list.")] = 10,
    column: ItemColumn = None,
    output: flags.Output = None,
    as_json: flags.AsJson = False,
) -> None:
    """Write the items that are most like some others, as CSV with a line for each."""
    from rowwise_app.cli import csv_output

    with connect() as client, csv_output.writing(output, as_json) as out:
        answer = client.similar(_job_of_items(client, job_id, column)["id"], ids, k, column)
        for id_, found in zip(ids, answer["similar"], strict=True):
            lines = ((id_, rank, x["id"], x["score"]) for rank, x in enumerate(found, 1))
            out.write(["id", "rank", "similar", "score"], lines)
            if not found and answer["unknown_ids"]:
                say(f"Warning: the model does not know {id_!r}.")


@flags.with_format_flags
def vectors(
    job_id: flags.JobId,
    output: Annotated[Path, typer.Option("--output", "-o", help="The Parquet file to write.")],
    file: Annotated[
        Path | None,
        typer.Argument(
            exists=True, help="A file of users, as for recommend. By default, all items."
        ),
    ] = None,
    column: ItemColumn = None,
    as_json: flags.AsJson = False,
    *,
    file_format: Json,
) -> None:
    """Write the vectors by which a model ranks, of its items or of some users, for an index."""
    from rowwise_app.cli import local_files, vector_files

    if output.suffix.lower() not in ("", ".parquet", ".pq"):
        raise Refusal(
            f"Vectors are written as Parquet. Give --output {output.with_suffix('.parquet')}."
        )
    if file and output.is_file() and output.samefile(file):
        raise Refusal(f"The vectors would replace {output}, which is read. Give another --output.")
    with connect() as client, local_files.in_terms_of_flags(), outputs.writing(output) as out:
        count = vector_files.write(
            client,
            _job(client, job_id) if file else _job_of_items(client, job_id, column),
            column,
            file,
            file_format,
            out,
        )
    reports.show(
        {"path": str(output), "vectors": count}, as_json, [f"Wrote {count:,} vectors to {output}."]
    )


@flags.with_format_flags
def evaluate(
    job_id: flags.JobId,
    file: flags.File,
    against: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Another model or job to score on the same rows."),
    ] = None,
    as_json: flags.AsJson = False,
    *,
    file_format: Json,
) -> None:
    """Measure a model's metrics on a labelled file like its training files, as a job."""
    with connect() as client:
        names = [job_id, against] if against else [job_id]
        jobs = [_job(client, name) for name in names]
        _warn_if_judged_differently(jobs)
        for accelerator in {job["spec"]["accelerator"] for job in jobs}:
            start_workers(client, 1, accelerator)
        with Uploads(client, Path()) as uploads:
            source = uploads.resolve({"source": str(file), "format": file_format})
            evaluations: list[Job] = []
            for name, job in zip(names, jobs, strict=True):
                try:
                    evaluations.append(client.evaluate(job["id"], source))
                except ApiError:
                    for queued in evaluations:
                        say(f"{name} cannot be scored, so the other evaluation is cancelled.")
                        with suppress(ApiError):  # It may have ended.
                            client.cancel(queued["id"])
                    raise
        if not against:
            following.follow(client, evaluations[0], as_json)
            return
        ended = [client.wait(each["id"]) for each in evaluations]
    columns = [(name, each["test_metrics"]) for name, each in zip(names, ended, strict=True)]
    reports.show(ended, as_json, reports.side_by_side(columns)[1:])
    if any(each["status"] != "succeeded" for each in ended):
        raise typer.Exit(1)


def download(
    job_id: flags.JobId,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default, the job's id and .rowwise.")
    ] = None,
    histories: Annotated[
        bool,
        typer.Option("--histories", help="Include each user's training items, for exclude_seen."),
    ] = False,
    as_json: flags.AsJson = False,
) -> None:
    """Save a job's best model as one file, for rowwise.load_model."""
    with connect() as client:
        job = _job(client, job_id)
        with outputs.writing(path := output or Path(f"{job['id']}.rowwise")) as file:
            client.download(job["id"], file, histories)
    say(f"Saved {path}.")
    if as_json:
        reports.show({"job_id": job["id"], "path": str(path)}, as_json, [])


def model(
    name: Annotated[str, typer.Argument(help="A lasting name, such as shop.")],
    job_id: Annotated[
        str | None, typer.Argument(metavar="[JOB]", help="The job to point it at.")
    ] = None,
    rollback: Annotated[
        bool, typer.Option("--rollback", help="Point the name back at its previous job.")
    ] = False,
    expected_version: Annotated[
        int | None, typer.Option(help="Move the name only if it is still at this version.")
    ] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Show a model's name with its history, or point it at a job."""
    if job_id and rollback:
        raise Refusal("Give a job or --rollback, and not both.")
    if expected_version is not None and not (job_id or rollback):
        raise Refusal("--expected-version goes with a job or --rollback. Add one, or remove it.")
    with connect() as client:
        if job_id:
            named = client.point_model(name, naming.resolved(client, job_id), expected_version)
        else:
            named = client.roll_back(name, expected_version) if rollback else client.model(name)
    reports.show(named, as_json, reports.model_lines(named))


def _warn_if_judged_differently(jobs: list[Job]) -> None:
    """Warn of each setting in which the jobs differ that changes their metrics on the same rows."""
    for field in _JUDGED_BY:
        if len({json.dumps(job["spec"]["data"].get(field), sort_keys=True) for job in jobs}) > 1:
            say(f"Warning: the models differ in data.{field}, so their metrics are not comparable.")


def _weights(given: list[str] | None) -> dict[str, float] | None:
    """Read the `--rank-by` flags. A label with no weight has 1."""
    weights = {}
    for text in given or ():
        label, _, weight = text.rpartition("=") if "=" in text else (text, "", "1")
        try:
            weights[label] = float(weight)
        except ValueError:
            weights[label] = math.nan
        if not math.isfinite(weights[label]):
            raise Refusal(f"--rank-by takes LABEL or LABEL=WEIGHT, as in click=0.5, not {text!r}.")
    return weights or None


def _job(client: Client, job_or_name: str) -> Job:
    """Look up a job, resolving a model's name only once so that one model scores a whole file."""
    job = client.job(naming.resolved(client, job_or_name))
    if not job["ended_at"]:
        say("Warning: the job has not ended, so its best model may change meanwhile.")
    return job


def _job_of_items(client: Client, job_or_name: str, column: str | None) -> Job:
    job = _job(client, job_or_name)
    if not (column or job["spec"]["data"].get("item")):
        raise Refusal("The job named no data.item. Name the items' id column with --column.")
    return job


COMMANDS = predict, recommend, similar, vectors, evaluate, download, model
