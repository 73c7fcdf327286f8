"""The contract that every model family implements."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from types import MappingProxyType
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from rowwise.arrays import Array
from rowwise.families import noise
from rowwise.families.signature import Signature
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
    signature: Signature | None = None
    """The names and sizes of the columns. A tower has only some of them, and so gets None."""
    presence: Tensor = None
    """Not 0 where an input has an id, of shape (batch, features). See `masks`."""
    key: Tensor = None
    """In training, a random int32 for each example, made from the job's seed and the step."""

    @property
    def training(self) -> bool:
        """Whether this is a training step, and not an evaluation or a prediction."""
        return self.key is not None

    def activations(self, ops: Any) -> dict[str, Tensor]:
        """Return each id column's embeddings by its name.

        They have the shape (batch, width) or, for a sequence, (batch, length, width).
        """
        assert self.signature
        columns = self.signature.ids
        pieces = _split(self.embeddings, [math.prod(column.shape) for column in columns])
        return {
            c.name: ops.reshape(x, (-1, *c.shape)) for c, x in zip(columns, pieces, strict=True)
        }

    def masks(self, ops: Any) -> dict[str, Tensor]:
        """Return where each sequence has an id and not padding, as (batch, length) booleans."""
        assert self.signature
        columns = self.signature.ids
        if not any(column.length for column in columns):
            return {}
        if self.presence is None:
            raise ValueError("A family gets masks only if it sets needs_masks = True.")
        pieces = _split(ops.not_equal(self.presence, 0), [c.length or 1 for c in columns])
        return {c.name: x for c, x in zip(columns, pieces, strict=True) if c.length}

    def numbers(self) -> dict[str, Tensor]:
        """Return each numeric column's inputs by its name, of shape (batch, its inputs)."""
        assert self.signature
        pieces = _split(self.numeric, [column.width for column in self.signature.numbers])
        return {c.name: x for c, x in zip(self.signature.numbers, pieces, strict=True)}

    def dropout(self, ops: Any, x: Tensor, rate: float, name: str) -> Tensor:
        """In training, zero a share `rate` of `x` and scale the rest up. Otherwise return `x`.

        Give each place in the model its own `name`, so that they drop independently.
        """
        if not (self.training and rate):
            return x
        is_kept = noise.uniform(ops, self.key, tuple(x.shape[1:]), name) >= rate
        return ops.where(is_kept, x / (1 - rate), ops.zeros_like(x))


def _split(x: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    return [x[:, end - size : end] for size, end in zip(sizes, accumulate(sizes), strict=True)]


class Outputs(NamedTuple):
    """All that a forward pass gives."""

    scores: Tensor
    """Logits or standardized labels, of shape (batch, labels)."""
    penalty: Tensor = 0.0
    """A number to add to the batch's loss in training, such as a regularizer's."""
    state: Weights = MappingProxyType({})
    """In training, the new values of any of the family's `state_variables`."""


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
        has_heads: Whether the family can train on several labels. Its variables under `output/`
            then get one entry for each label on their last axis, and `score` returns one column for
            each. A subclass does not inherit this flag.
        needs_masks: Whether the family calls `Inputs.masks`.
        needs_history: Whether a spec must set `data.history`.
        is_sequential: Whether the family has `sequence`, and trains at every position of a history.
            Its user's tower then gets the item tower's vectors of the history as its embeddings.
        computes_in_any_dtype: Whether it can run in the 16-bit types of a mixed precision.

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
    has_heads: ClassVar[bool] = False
    needs_masks: ClassVar[bool] = False
    needs_history: ClassVar[bool] = False
    is_sequential: ClassVar[bool] = False
    computes_in_any_dtype: ClassVar[bool] = True

    embedding_l2: NotNegative = 0.0

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.has_towers = vars(cls).get("has_towers", cls.needs_sides)
        cls.has_heads = vars(cls).get("has_heads", False)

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
            A tensor of shape (batch, labels): logits or, in a regression, standardized labels.
        """
        raise NotImplementedError

    def variables_for(self, signature: Signature) -> dict[str, Shape]:
        """Return the shapes of the dense variables, given the columns' names and the labels.

        Override this in place of `variables` if the shapes depend on those.

        Args:
            signature: The model's id columns, numeric columns and labels.
        """
        shapes, count = self.variables(signature.widths, signature.numeric), len(signature.labels)
        heads = [name for name in shapes if name.startswith("output/")] if count > 1 else []
        return shapes | {name: (*shapes[name][:-1], count) for name in heads}

    def state_variables(self, signature: Signature) -> dict[str, Shape]:
        """Return the shapes of any variables that `forward` sets, and no optimizer trains.

        A moving average is one. They are saved with the model, and are among the `weights`.

        Args:
            signature: The model's id columns, numeric columns and labels.
        """
        return {}

    def forward(self, ops: Any, weights: Weights, inputs: Inputs) -> Outputs:
        """Compute a batch's scores. Override this in place of `score` to add a penalty or state.

        Args:
            ops: `keras.ops`.
            weights: The dense variables and the state, by name.
            inputs: The batch.
        """
        return Outputs(self.score(ops, weights, inputs))

    def initial_values(self, signature: Signature, seed: int) -> Mapping[str, Array]:
        """Return the initial values of any variables that are not to come from `first_value`.

        Args:
            signature: The model's id columns, numeric columns and labels.
            seed: The job's seed.
        """
        return {}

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

    def sequence(self, ops: Any, weights: Weights, inputs: Inputs) -> Tensor:
        """Compute a user's vector after each item of a history, in a family that `is_sequential`.

        Args:
            ops: `keras.ops`.
            weights: The dense variables, by name.
            inputs: The history alone, latest first: its items' vectors, and their `presence`.

        Returns:
            A tensor of shape (batch, length, width). A position may depend only on itself and on
            those after it, which are the earlier items.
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
