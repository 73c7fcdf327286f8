"""Parses a spec in spite of its faults, so that one response can list all of them."""

import copy
import re
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from rowwise.settings.checks import suggest
from rowwise.settings.faults import MOST_FAULTS, Fault
from rowwise_tasks.errors import Invalid
from rowwise_tasks.spec.data import SOURCE_FIELDS
from rowwise_tasks.spec.fields import BRANCHES, Path
from rowwise_tasks.spec.job import JobSpec

UNREADABLE = "\ufffd"
"""The placeholder for a text that is missing or invalid, so that later checks can tell it apart."""

# For each required field: what to tell a user who left it out, and a value that lets the checks
# of the other fields go on.
_REQUIRED: dict[str | int, tuple[str, Any]] = {
    "data": ("an object with train, label and task", {}),
    "train": ("the id of an uploaded data set, or a path under ROWWISE_DATA_ROOTS", UNREADABLE),
    "source": ("the id of an uploaded data set, or a path under ROWWISE_DATA_ROOTS", UNREADABLE),
    "task": ("'binary' or 'regression'", "regression"),
    "embedding": ('the id columns, as in {"columns": ["user", "item"]}', {}),
    "table": ("the name of one of embedding.tables", UNREADABLE),
    "type": ("a kind of optimizer, such as 'sparse_adagrad' or 'yogi'", UNREADABLE),
    "variables": ('a list of globs, such as ["tables/*"]', [UNREADABLE]),
}


def parse(document: Any) -> tuple[JobSpec, list[Fault]]:
    """Parse a spec, and return it with its faults.

    Each faulty field is removed or replaced by a placeholder, so that the rest can be checked.

    Raises:
        Invalid: If there are too many faults, or no spec can be made of the document.
    """
    document = copy.deepcopy(document)
    faults: list[Fault] = []
    while True:
        try:
            return JobSpec.model_validate(document), faults
        except ValidationError as error:
            errors = error.errors(include_url=False)[: MOST_FAULTS + 1]
        faults += unexplained([Fault(_path_of(x), describe(x)) for x in errors], faults)
        if len(faults) > MOST_FAULTS:
            raise Invalid(faults)
        before = copy.deepcopy(document)
        for details in reversed(errors):
            _repair(document, _path_of(details), details)
        if document == before:
            raise Invalid(faults)


def unexplained(later: list[Fault], earlier: list[Fault]) -> list[Fault]:
    """Return the `later` faults that are not inside a field with an `earlier` fault."""
    known = {fault.path for fault in earlier}
    return [f for f in later if not any(f.path[: n + 1] in known for n in range(len(f.path)))]


def describe(details: ErrorDetails, root: type[BaseModel] = JobSpec) -> str:
    """Return a message for users from one of Pydantic's errors in validating a `root`."""
    path = _path_of(details)
    if details["type"] == "extra_forbidden":
        return f"Unknown field {path[-1]!r}. {suggest(str(path[-1]), _fields_at(root, path[:-1]))}"
    if details["type"] == "missing" and path[-1] in _REQUIRED:
        return f"{path[-1]} is missing. Set it to {_REQUIRED[path[-1]][0]}."
    if details["type"] == "missing":
        return f"{path[-1]} is missing. Add it."
    is_object = details["type"] in ("model_type", "dict_type")
    message = "Input should be an object" if is_object else details["msg"]
    # Pydantic's messages begin with "Input should", "String should" and the like.
    message = re.sub(r"^\w+ should", lambda _: f"{_subject_of(details)} must", message)
    message = re.sub(r" after validation, not \d+", "", message.removeprefix("Value error, "))
    given = "null" if details["input"] is None else repr(details["input"])
    return f"{message}; got {given:.80}."


def name_of(path: Path) -> str:
    """Return what a message calls the value at a path, such as `epochs` or `numeric[2]`."""
    name = "The spec"
    for key in path:
        name = f"{name}[{key}]" if isinstance(key, int) else f"{key:.200}"
    return name


def _subject_of(details: ErrorDetails) -> str:
    path = _path_of(details)
    return f"A key of {name_of(path[:-1])}" if details["loc"][-1:] == ("[key]",) else name_of(path)


def _path_of(details: ErrorDetails) -> Path:
    """Return an error's path in the user's document, without the steps that Pydantic adds."""
    path = details["loc"][:-1] if details["loc"][-1:] == ("[key]",) else details["loc"]
    is_source = path[:1] == ("data",) and path[1:2] in [(split,) for split in SOURCE_FIELDS]
    is_source |= path[:2] == ("embedding", "tables") and path[3:4] == ("initial_vectors",)
    return tuple(key for key in path if key not in BRANCHES) if is_source else path


def _repair(document: Any, path: Path, details: ErrorDetails) -> None:
    """Remove a faulty value from the document, or put a placeholder in its place."""
    if path and isinstance(path[-1], int) and details["input"] == UNREADABLE:
        path = path[:-1]  # This list cannot hold the placeholder, so remove all of it.
    try:
        for key in path[:-1]:
            document = document[key]
        key = path[-1]
        if details["type"] == "missing":
            document[key] = copy.deepcopy(_REQUIRED[key][1])
        elif isinstance(document, list):
            document[int(key)] = UNREADABLE
        elif details["type"] == "model_type" and len(path) > 1:
            document[key] = {}
        else:
            del document[key]
    except LookupError:
        pass  # The field around it has been removed already.


def _fields_at(root: Any, path: Path) -> list[str]:
    """Return the field names of the section at a path, stepping over keys of maps and lists."""
    in_map = False
    for key in path:
        if in_map or isinstance(key, int):
            in_map = False
            continue
        annotation = root.model_fields[key].annotation
        in_map = any(get_origin(each) is dict for each in (annotation, *get_args(annotation)))
        root = _section_in(annotation)
    return list(root.model_fields)


def _section_in(annotation: Any) -> Any:
    """Return the section class within a type annotation, or None."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)
