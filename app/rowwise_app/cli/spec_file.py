"""Reads a spec from a JSON or YAML file, and changes to it from `--set` flags."""

import json
import re
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import Any

import json_merge_patch

from rowwise_app.client import Json
from rowwise_tasks.errors import Refusal


def read(path: Path) -> Json:
    """Load a spec from a file. If the suffix does not tell JSON from YAML, the content does."""
    try:
        content, suffix = path.read_bytes(), path.suffix.lower()
        if suffix in (".yaml", ".yml") or (suffix != ".json" and b"{" not in content.lstrip()[:8]):
            document = _from_yaml(content)
        else:
            document = json.loads(
                content, object_pairs_hook=_without_repeats, parse_constant=_no_constant
            )
    except OSError as error:
        raise Refusal(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, TypeError) as error:
        raise Refusal(f"{path} is not a spec in JSON or YAML: {error}") from None
    if not isinstance(document, dict):
        raise Refusal(f"{path} must hold an object, with at least data and embedding.")
    return document


def patch_of(assignments: list[str]) -> Json:
    """Return the merge patch for assignments such as `training.epochs=20`, with YAML values."""
    patch: Json = {}
    for assignment in assignments:
        field, equals, text = assignment.partition("=")
        if not (equals and field and text):
            raise Refusal(f"--set takes FIELD=VALUE, as in training.epochs=20, not {assignment!r}.")
        try:
            value = _from_yaml(text)
        except (ValueError, TypeError) as error:
            raise Refusal(f"The value of --set {field} is not YAML: {error}") from None
        *sections, key = (x.replace("\\.", ".") for x in re.split(r"(?<!\\)\.", field.strip()))
        holder = patch
        for section in sections:
            if not isinstance(holder := holder.setdefault(section, {}), dict):
                raise Refusal(f"--set gives {section} a value, and also a field within it.")
        holder[key] = value
    return patch


def changed(document: Json, assignments: list[str]) -> Json:
    """Return a spec with some assignments applied.

    A warm start is itself a patch on its parent's spec. So a null for a field that it does not have
    stays in it, and removes the parent's field.
    """
    patch = patch_of(assignments)
    nulls = list(_nulls_beyond(document, patch)) if "warm_start" in document else []
    merged = json_merge_patch.merge(document, patch)
    for *sections, key in nulls:
        reduce(lambda holder, name: holder.setdefault(name, {}), sections, merged)[key] = None
    return merged


def _nulls_beyond(document: Any, patch: Json) -> Iterator[tuple[str, ...]]:
    """Yield the path of each null in a patch for which the document has no field."""
    fields = document if isinstance(document, dict) else {}
    for key, value in patch.items():
        if isinstance(value, dict):
            yield from ((key, *path) for path in _nulls_beyond(fields.get(key), value))
        elif value is None and key not in fields:
            yield (key,)


def _from_yaml(text: str | bytes) -> Any:
    """Parse YAML 1.2, in which 4e-6 is a number, into JSON values. A date stays text."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        document = YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        raise ValueError(error) from None
    return json.loads(json.dumps(document, default=str, allow_nan=False))


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    keys = [key for key, _ in pairs]
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise ValueError(f"the key {repeated[0]!r} appears twice in one object. Keep one.")
    return dict(pairs)


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number that JSON allows.")
