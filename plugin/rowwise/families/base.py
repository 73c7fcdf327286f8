"""The contract that every model family implements."""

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
    """A batch as a family gets it, with the embeddings already looked up."""

    numeric: Tensor
    """The transformed numbers, of shape (batch, numeric inputs)."""
    embeddings: Tensor
    """The features' embeddings side by side, of shape (batch, sum of the widths)."""
    widths: tuple[int, ...]
    """The embedding width of each feature."""
    bias: Tensor = None
    """Each feature's bias, of shape (batch, features), if the family sets `has_biases`."""
    is_costly_to_join: bool = False
    """Whether to multiply the embeddings and the numbers separately, to avoid a large copy."""


class Side(NamedTuple):
    """The inputs that describe the user, or the item, by their positions in `Inputs`."""

    name: Literal["user", "item"]
    features: tuple[int, ...]
    """The positions of its id inputs. The user's or item's own id comes first."""
    numeric: tuple[int, ...]
    """The positions of its numeric inputs."""


class Tower(NamedTuple):
    """One side's part of a score, which is both sides' dot product plus their offsets."""

    vectors: Tensor
    """A vector for each example, of shape (batch, width)."""
    offsets: Tensor
    """A number for each example, of shape (batch, 1)."""


@dataclass(frozen=True, kw_only=True)
class ModelFamily(Settings):
    """The base class for a kind of model that the service can train.

    A family gives the shapes of its dense variables and a forward pass. Rowwise provides the
    embedding tables, optimizers, checkpoints and serving. Subclass it as a frozen dataclass, whose
    fields are the arguments of a spec's `model`, and name the subclass in an entry point of the
    group `rowwise.models`. The API imports it too, so its module should not import Keras.

    Args:
        embedding_l2: The strength of an L2 penalty on the table rows that each example looks up.

    Attributes:
        has_biases: Whether each id has a bias besides its embedding.
        needs_equal_widths: Whether all tables must have the same `embedding_dim`.
        has_towers: Whether a score is the dot product of what `tower` returns for the user and
            for the item. Such a family can train for retrieval, and ranks all items with one
            matrix product. A subclass may score in another way, so it does not inherit this flag.
        needs_sides: Whether the family has only towers and no `score`, so that a spec must name
            both the user and the item. It implies `has_towers`.

    Example:
        >>> import dataclasses, keras, rowwise
        >>> from rowwise.families.base import Inputs
        >>> @dataclasses.dataclass(frozen=True, kw_only=True)
        ... class Linear(rowwise.ModelFamily):
        ...     scale: float = 1.0
        ...
        ...     def variables(self, widths, numeric):
        ...         return {"output/kernel": (sum(widths) + numeric, 1), "output/bias": (1,)}
        ...
        ...     def score(self, ops, weights, inputs):
        ...         x = ops.concatenate([inputs.embeddings, inputs.numeric], axis=1)
        ...         x = ops.matmul(x, weights["output/kernel"])
        ...         return self.scale * x + weights["output/bias"]
        >>> family, ones = Linear(scale=0.5), keras.ops.ones
        >>> weights = {name: ones(shape) for name, shape in family.variables([4, 4], 2).items()}
        >>> inputs = Inputs(numeric=ones((1, 2)), embeddings=ones((1, 8)), widths=(4, 4))
        >>> float(family.score(keras.ops, weights, inputs)[0, 0])
        6.0
    """

    has_biases: ClassVar[bool] = False
    needs_equal_widths: ClassVar[bool] = False
    has_towers: ClassVar[bool] = False
    needs_sides: ClassVar[bool] = False

    embedding_l2: NotNegative = 0.0

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.has_towers = vars(cls).get("has_towers", cls.needs_sides)

    def variables(self, widths: Sequence[int], numeric: int) -> dict[str, Shape]:
        """Return the shapes of the dense variables, each named `<layer>/<weight>`.

        Args:
            widths: The embedding width of each id feature.
            numeric: The number of numeric inputs.

        Raises:
            ValueError: To refuse a spec with these inputs. The user sees the message.
        """
        raise NotImplementedError

    def score(self, ops: Any, weights: Weights, inputs: Inputs) -> Tensor:
        """Compute the scores of a batch.

        Args:
            ops: `keras.ops`.
            weights: The dense variables, by the names that `variables` gave them.
            inputs: The batch's `embeddings`, `numeric` inputs and `widths`, and its `bias` if the
                family sets `has_biases`.

        Returns:
            A tensor of shape (batch, 1): logits or, in a regression, standardized labels.
        """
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

        Args:
            widths: The embedding width of each of the model's id features.
            sides: The user's side and the item's, each with the positions of its inputs.
        """
        return {}

    def table_stddev(self, width: int) -> float:
        """Return the σ of the truncated normal that initializes a table. By default, 1/√width.

        Args:
            width: The table's `embedding_dim`.
        """
        return width**-0.5

    def first_value(self, name: str, shape: Shape, rng: np.random.Generator) -> Any:
        """Return a dense variable's initial value, as an array or as one number for all of it.

        The default is Glorot uniform for a `kernel`, and zero for anything else. `output/bias`
        always starts at the baseline's score, so this is not called for it.

        Args:
            name: The variable's name, as `variables` gave it.
            shape: The variable's shape.
            rng: A NumPy generator, seeded from the job's seed and the variable's name.
        """
        if not name.endswith("/kernel"):
            return 0
        limit = math.sqrt(6 / sum(shape))
        return rng.uniform(-limit, limit, shape)
