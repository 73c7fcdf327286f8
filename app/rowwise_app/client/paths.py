"""The API's paths, and the kinds of id that go into them."""

import re
from urllib.parse import quote


def kind_of(text: str) -> str:
    """Return `job`, `sweep` or `data` for an id of that kind, and `model` for any other text."""
    prefix = re.match("(job|sweep|data)_", text)
    return prefix[1] if prefix else "model"


def path_of(kind: str, *parts: str) -> str:
    """Build a URL path, with each id escaped so that it stays one segment."""
    if not all(isinstance(part, str) and part for part in parts):
        raise ValueError(f"Give an id, as in job['id'], and not {parts[0]!r:.80}.")
    return "/".join(["/v1", kind, *(quote(part, safe="").replace(".", "%2E") for part in parts)])


def path_of_model(job_or_name: str, action: str) -> str:
    """Return the path of an action on a model, which is given by its job's id or its name."""
    return path_of(
        "models" if kind_of(str(job_or_name)) == "model" else "jobs", job_or_name, action
    )
