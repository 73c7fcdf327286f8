"""The spec's JSON Schema for editors, with the arguments of each model and optimizer."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, get_type_hints

from pydantic import PydanticUserError, TypeAdapter
from pydantic_core import to_jsonable_python

from rowwise.families.registry import NoFamily, family_named, family_names
from rowwise.settings.checks import Settings
from rowwise_tasks.spec.job import OPTIMIZERS, JobSpec


def spec_schema() -> dict[str, Any]:
    """Return the spec's JSON Schema.

    It lets an editor complete and explain fields. It does not hold every rule, so a spec that
    matches it may still fail validation.
    """
    schema = JobSpec.model_json_schema()
    definitions = schema["$defs"]
    definitions["Model"]["allOf"] = _by_type(families())
    definitions["Optimizer"]["allOf"] = _by_type(OPTIMIZERS)
    # `embedding` may follow from the user and the item, and a warm start may inherit the rest.
    schema["required"], definitions["Data"]["required"] = ["data"], ["train"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema


def families() -> dict[str, type[Settings]]:
    """Return the model families that can be loaded, by name."""
    loaded: dict[str, type[Settings]] = {}
    for name in family_names():
        with suppress(NoFamily):  # Validation reports that, if a spec asks for it.
            loaded[name] = family_named(name)
    return loaded


def arguments_of(kind: type[Settings]) -> dict[str, dict[str, Any]]:
    """Return the schema properties of a settings class: each argument's type, rule and default."""
    wanted, hints, properties = kind.wanted(), get_type_hints(kind), {}
    for field in dataclasses.fields(kind):
        properties[field.name] = {"description": f"{wanted[field.name].capitalize()}."}
        with suppress(PydanticUserError):  # A third party's field may have any type.
            properties[field.name] |= TypeAdapter(hints[field.name]).json_schema()
        if field.default is not dataclasses.MISSING:
            properties[field.name]["default"] = to_jsonable_python(field.default)
    return properties


def _by_type(kinds: Mapping[str, type[Settings]]) -> list[dict[str, Any]]:
    """Return an if-then rule for each `type`, which adds that type's arguments."""
    return [
        {
            "if": {"properties": {"type": {"const": name}}, "required": ["type"]},
            "then": {"properties": arguments_of(kind)},
        }
        for name, kind in kinds.items()
    ]
