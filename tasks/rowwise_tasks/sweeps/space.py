"""A sweep's search space, and the spec at one point of it."""

import copy
import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Annotated, Any, Self

from jsonpointer import JsonPointer, JsonPointerException
from pydantic import Field, model_validator

from rowwise.families.registry import NoFamily, family_named
from rowwise_tasks.spec.fields import Section
from rowwise_tasks.spec.job import OPTIMIZERS

Json = dict[str, Any]
Point = Mapping[str, float]
"""A point of a space: for each JSON pointer, a number or the index of a choice."""
_Bound = Annotated[float, Field(ge=-(2**53), le=2**53)]


class Dimension(Section):
    """The values to try for one field: a range from `low` to `high`, or a list of `choices`."""

    low: _Bound | None = None
    """The smallest value of a range."""
    high: _Bound | None = None
    """The largest value of a range."""
    log: bool | None = None
    """Whether to draw from the range on a logarithmic scale, as suits a learning rate."""
    integer: bool | None = Field(
        default=None,
        description="Whether to try only whole numbers. By default, if the field needs that.",
    )
    choices: Annotated[list[Any], Field(min_length=1, max_length=100)] | None = None
    """The values to choose from, in place of a range."""

    @model_validator(mode="after")
    def _is_a_range_or_choices(self) -> Self:
        if self.choices is not None:
            if (self.low, self.high, self.log, self.integer) != (None,) * 4:
                raise ValueError("Give choices, or low and high, and not both")
        elif self.low is None or self.high is None:
            raise ValueError('Give {"low": ..., "high": ...}, or {"choices": [...]}')
        elif self.low >= self.high:
            raise ValueError("low must be below high. To try one value, give it in choices")
        elif self.log and self.low <= 0:
            raise ValueError("With log, low must be above 0. Raise low, or remove log")
        elif self.integer and not self.has_whole_bounds:
            raise ValueError("With integer, low and high must be whole numbers")
        return self

    @property
    def has_whole_bounds(self) -> bool:
        """Whether this is a range whose bounds are both whole numbers."""
        return not self.choices and all(float(x).is_integer() for x in self.edges)

    @property
    def edges(self) -> list[Any]:
        """The coordinates that validation tries: each choice's index, or the two bounds."""
        return list(range(len(self.choices))) if self.choices else [self.low, self.high]

    def value(self, at: float) -> Any:
        """Return the field's value at a point's coordinate."""
        if self.choices:
            return self.choices[int(at)]
        return int(at) if self.integer else at


Space = Mapping[str, Dimension]
"""A search space: the dimension for each JSON pointer into the spec."""


def space_of(stored: Json) -> Space:
    """Parse a sweep's stored space."""
    return {pointer: Dimension.model_validate(each) for pointer, each in stored.items()}


def values_at(space: Space, point: Point) -> Json:
    """Return the value for each JSON pointer at a point."""
    return {pointer: space[pointer].value(at) for pointer, at in point.items()}


def parts_of(pointer: str) -> list[str]:
    """Return the keys of a JSON pointer, or an empty list if it is no pointer to a field."""
    try:
        return JsonPointer(pointer).parts
    except JsonPointerException:
        return []


def spec_at(base: Json, space: Space, point: Point) -> Json:
    """Return a copy of the base spec with a point's values set in it.

    A null value removes its field. Where a model's or an optimizer's `type` varies, the arguments
    that only the other types take are removed.

    Raises:
        LookupError: If a pointer leads nowhere. The error's argument is that pointer.
    """
    document = copy.deepcopy(base)
    for pointer, value in values_at(space, point).items():
        *path, key = parts_of(pointer)
        holder = _section_at(document, path)
        if isinstance(holder, list) and key.isdecimal() and int(key) < len(holder):
            holder[int(key)] = copy.deepcopy(value)
        elif not isinstance(holder, dict) or (key.isdecimal() and not holder):
            raise LookupError(pointer)
        elif value is None:
            holder.pop(key, None)
        else:
            holder[key] = copy.deepcopy(value)
    for path, arguments_by_type in _swept_types(base, space):
        if isinstance(entry := _section_at(document, path), dict):
            for name in _foreign_arguments(arguments_by_type, str(entry.get("type"))):
                entry.pop(name, None)
    return document


def _foreign_arguments(arguments_by_type: Mapping[str, set[str]], chosen: str) -> set[str]:
    """Return the arguments that other types take, and the chosen type does not."""
    return (
        set().union(*arguments_by_type.values()) - arguments_by_type[chosen]
        if chosen in arguments_by_type
        else set()
    )


def dropped_arguments(base: Json, space: Space) -> Iterator[tuple[str, str, list[str]]]:
    """Yield a swept `type`'s pointer, a choice, and the given arguments that it does not take."""
    for path, arguments_by_type in _swept_types(base, space):
        entry, pointer = (
            _section_at(copy.deepcopy(base), path),
            JsonPointer.from_parts([*path, "type"]).path,
        )
        given = {parts_of(each)[-1] for each in space if parts_of(each)[:-1] == path}
        given.update(entry if isinstance(entry, dict) else ())
        for choice in map(str, space[pointer].choices or ()):
            if dropped := sorted(given & _foreign_arguments(arguments_by_type, choice)):
                yield pointer, choice, dropped


def _swept_types(base: Json, space: Space) -> Iterator[tuple[list[str], dict[str, set[str]]]]:
    """Yield the path of each model or optimizer whose type varies, and each type's arguments."""
    for pointer, dimension in space.items():
        *path, key = parts_of(pointer)
        if key != "type" or (path != ["model"] and path[:-1] != ["optimizer"]):
            continue
        entry, arguments_by_type = _section_at(copy.deepcopy(base), path), {}
        own = entry.get("type") if isinstance(entry, dict) else None
        for name in map(str, [own, *(dimension.choices or ())]):
            with suppress(NoFamily, KeyError):
                kind = family_named(name) if path == ["model"] else OPTIMIZERS[name]
                arguments_by_type[name] = {field.name for field in dataclasses.fields(kind)}
        yield path, arguments_by_type


def _section_at(document: Any, path: list[str]) -> Any:
    """Return the value at a path, adding any section on the way that the spec leaves out."""
    for key in path:
        if not isinstance(document, dict):
            return None
        if document.get(key) is None:
            document[key] = {}
        document = document[key]
    return document
