"""What every model family has."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from rowwise.settings.checks import NotNegative, Settings
from rowwise.settings.optimizers import Shape

Tensor = Any
Weights = Mapping[str, Tensor]


class Inputs(NamedTuple):
    numeric: Tensor
    """(batch, numeric inputs), after their transforms."""
    embeddings: Tensor
    """(batch, summed width): the features' rows side by side."""
    widths: tuple[int, ...]
    """Of each feature."""
    bias: Tensor = None
    """(batch, features), in a family whose tables have biases."""
    is_costly_to_join: bool = False
    """Whether a layer should take the embeddings and the numbers apart, to spare a large copy."""


class Side(NamedTuple):
    """The inputs that describe the user, or the item, by their places in `Inputs`."""

    name: Literal["user", "item"]
    features: tuple[int, ...]
    """Its own id comes first."""
    numeric: tuple[int, ...]


class Tower(NamedTuple):
    """One side's part in a score: the dot product of two sides' vectors, plus their offsets."""

    vectors: Tensor
    offsets: Tensor
    """(batch, 1)."""


@dataclass(frozen=True, kw_only=True)
class ModelFamily(Settings):
    """A kind of model. Its fields are the arguments that a spec's `model` takes.

    Subclass it as a frozen dataclass, and name the subclass in an entry point of the group
    `rowwise.models`. The API imports it too, so its module should not import Keras.
    """

    has_biases: ClassVar[bool] = False
    """Whether each id has a bias besides its embedding."""
    needs_equal_widths: ClassVar[bool] = False
    """Whether all tables must have the same `embedding_dim`."""
    has_towers: ClassVar[bool] = False
    """Whether a score is the dot product of what `tower` returns for the user and for the item.

    Such a family can train for retrieval, and ranks all items with one matrix product. A subclass
    may score in another way, so it does not inherit this flag, and must set it itself.
    """
    needs_sides: ClassVar[bool] = False
    """Whether the family has only towers and no `score`, so that a spec must name both sides.

    It implies `has_towers`.
    """

    embedding_l2: NotNegative = 0.0

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.has_towers = vars(cls).get("has_towers", cls.needs_sides)

    def variables(self, widths: Sequence[int], numeric: int) -> dict[str, Shape]:
        """The dense variables' shapes by `<layer>/<weight>`. A ValueError refuses these inputs."""
        raise NotImplementedError

    def score(self, ops: Any, weights: Weights, inputs: Inputs) -> Tensor:
        """(batch, 1): a logit or, in a regression, the standardized label. `ops` is `keras.ops`."""
        raise NotImplementedError

    def tower(self, ops: Any, weights: Weights, inputs: Inputs, side: Side) -> Tower:
        """Compute one side's vectors and offsets, in a family that sets `has_towers`.

        Args:
            ops: `keras.ops`.
            weights: The dense variables, by name.
            inputs: The inputs of this side alone. Its own id's row comes first.
            side: Whether this is the user or the item, and which of the model's inputs it has.

        Returns:
            A pair: vectors of shape (batch, width), as wide on both sides, and offsets of shape
            (batch, 1). A score is the two vectors' dot product, plus both offsets and any
            variable named `output/bias`.
        """
        raise NotImplementedError

    def tower_variables(self, widths: Sequence[int], sides: Sequence[Side]) -> dict[str, Shape]:
        """Return the shapes of any dense variables that depend on how the sides are divided.

        It is called only in a family that sets `needs_sides`, and adds to `variables`.
        """
        return {}

    def table_stddev(self, width: int) -> float:
        """The σ of the truncated normal from which embeddings start."""
        return width**-0.5

    def first_value(self, name: str, shape: Shape, rng: np.random.Generator) -> Any:
        """Of a dense variable: Glorot's uniform for a `kernel`, and else zero."""
        if not name.endswith("/kernel"):
            return 0
        limit = math.sqrt(6 / sum(shape))
        return rng.uniform(-limit, limit, shape)
