"""What decides a builder's model, and the shapes of its weights."""

import json
from typing import NamedTuple, Self

from rowwise.families.signature import IdColumn, NumericColumn, Signature
from rowwise.settings.optimizers import Shape


class Blueprint(NamedTuple):
    """A builder's name and all that it is called with."""

    builder: str
    arguments: str
    """Its keyword arguments as JSON, so that a blueprint can be a cache's key."""
    signature: Signature

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Read what `json.dumps` made of a blueprint."""
        builder, arguments, (ids, numbers, labels, item) = json.loads(text)
        columns = tuple(IdColumn(*x) for x in ids), tuple(NumericColumn(*x) for x in numbers)
        return cls(builder, arguments, Signature(*columns, tuple(labels), item))


class Shapes(NamedTuple):
    """The shapes of a model's weights, by name."""

    trainable: dict[str, Shape]
    state: dict[str, Shape]
