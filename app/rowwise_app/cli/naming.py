"""Resolves what a user may type in place of a job's id."""

import re

from rowwise_app.client import ApiError, Client
from rowwise_app.client.paths import kind_of
from rowwise_tasks.errors import Refusal


def is_sweep(id_: str) -> bool:
    """Return whether an id is a sweep's."""
    return kind_of(id_) == "sweep"


def exact(client: Client, given: str) -> str:
    """Return the text as given, or for `@last` the id of the newest job that is no evaluation."""
    if not given:
        raise Refusal("The id is empty. Give one that `rowwise jobs` lists, or @last.")
    if given != "@last":
        return given
    for job in client.jobs():
        if job["kind"] != "evaluation":
            return job["id"]
    raise Refusal("There is no job yet for @last to stand for.")


def resolved(client: Client, given: str) -> str:
    """Return the id for an id, `@last`, a model's name, or the end of a job's id.

    The dashboard's lists show only the ends of ids. A model's name wins over such an ending.
    """
    given = exact(client, given)
    if kind_of(given) != "model":
        return given
    try:
        return client.model(given)["job_id"]
    except ApiError as error:
        if error.status not in (404, 422):
            raise
    jobs = client.jobs(search=given) if re.fullmatch("[0-9a-f]{6,22}", given) else ()
    match [job["id"] for job in jobs if job["id"].endswith(given)]:
        case [only]:
            return only
        case []:
            raise Refusal(
                f"There is no model {given!r}, and no such job. For the ids: rowwise jobs"
            )
        case several:
            raise Refusal(f"{given} ends several ids. Give one of them: {', '.join(several)}.")
