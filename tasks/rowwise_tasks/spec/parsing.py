"""Reads a spec in spite of its faults, so that one answer can list all of them."""

import copy
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from rowwise.settings.checks import suggest
from rowwise.settings.faults import Fault
from rowwise_tasks.errors import MOST_FAULTS, Invalid
from rowwise_tasks.spec.data import SPLITS
from rowwise_tasks.spec.fields import BRANCHES, Path
from rowwise_tasks.spec.job import JobSpec

UNREADABLE = "\ufffd"

# For each required field: what to tell a user who left it out, and a value that lets the checks
# of the other fields go on.
_REQUIRED: dict[str | int, tuple[str, Any]] = {
    "data": ("an object with train, label and task", {}),
    "train": ("the id of an uploaded data set, or a path under ROWWISE_DATA_ROOTS", UNREADABLE),
    "source": ("the id of an uploaded data set, or a path under ROWWISE_DATA_ROOTS", UNREADABLE),
    "task": ("'regression', 'binary' or 'retrieval'", "regression"),
    "embedding": ('the id columns, as in {"columns": ["user", "item"]}', {}),
    "table": ("the name of one of embedding.tables", UNREADABLE),
    "type": ("a kind of optimizer, such as 'sparse_adagrad' or 'yogi'", UNREADABLE),
    "variables": ('a list of globs, such as ["tables/*"]', [UNREADABLE]),
}


def parse(document: Any) -> tuple[JobSpec, list[Fault]]:
    """The spec, with each faulty field removed or replaced by a stand-in, and those faults."""
    document = copy.deepcopy(document)
    faults: list[Fault] = []
    while True:
        try:
            return JobSpec.model_validate(document), faults
        except ValidationError as error:
            found = [(_path_of(x), x) for x in error.errors(include_url=False)[: MOST_FAULTS + 1]]
        faults += unexplained([Fault(path, describe(details)) for path, details in found], faults)
        if len(faults) > MOST_FAULTS:
            raise Invalid(faults)
        before = copy.deepcopy(document)
        for path, details in reversed(found):
            _mend(document, path, details)
        if document == before:
            raise Invalid(faults)


def unexplained(later: list[Fault], earlier: list[Fault]) -> list[Fault]:
    """Those of the later faults that do not lie in a field which is already at fault."""
    known = {fault.path for fault in earlier}
    return [f for f in later if not any(f.path[: n + 1] in known for n in range(len(f.path)))]


def describe(details: ErrorDetails, root: type[BaseModel] = JobSpec) -> str:
    path = _path_of(details)
    if details["type"] == "extra_forbidden":
        return f"Unknown field {path[-1]!r}. {suggest(str(path[-1]), _fields_at(root, path[:-1]))}"
    if details["type"] == "missing" and path[-1] in _REQUIRED:
        return f"{path[-1]} is missing. Set it to {_REQUIRED[path[-1]][0]}."
    if details["type"] == "missing":
        return f"{path[-1]} is missing. Add it."
    is_object = details["type"] in ("model_type", "dict_type")
    message = "Input should be an object" if is_object else details["msg"]
    message = message.removeprefix("Value error, ").replace("Input should", "It must")
    return f"{message}; got {details['input']!r:.80}."


def _path_of(details: ErrorDetails) -> Path:
    path = details["loc"][:-1] if details["loc"][-1:] == ("[key]",) else details["loc"]
    is_source = path[:1] == ("data",) and path[1:2] in [(split,) for split in SPLITS]
    return tuple(key for key in path if key not in BRANCHES) if is_source else path


def _mend(document: Any, path: Path, details: ErrorDetails) -> None:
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
        pass  # It went with the field around it.


def _fields_at(root: Any, path: Path) -> list[str]:
    """The field names of the section at this path. Keys of maps and lists are passed over."""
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
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)
