"""One optimizer made of several, each with its own variables."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import keras

from rowwise.backends.active import backend
from rowwise.backends.portable import Tensor, Variable
from rowwise.optimizers import arguments, matching
from rowwise.optimizers.selectors import Selector
from rowwise.optimizers.slots import path_of
from rowwise.optimizers.wrapper import Wrapper
from rowwise.settings.optimizers import CLIP_MODES, KerasOptimizerSettings


@dataclass(eq=False)
class _Layout:
    """The selectors, and the child that owns each variable.

    It is a plain object, so that Keras and TensorFlow neither wrap nor save its contents.
    """

    selectors: list[Selector]
    owners: dict[Hashable, int] = field(default_factory=dict)
    saved: list[matching.Entry] | None = None
    """What the selectors resolved to in the optimizer that this one was loaded from."""


@keras.saving.register_keras_serializable("rowwise")
class CompositeOptimizer(Wrapper):
    """An optimizer that trains different variables with different optimizers.

    Use it to give embedding tables a sparse optimizer and the other layers a dense one. The result
    is the same as running each child alone on its own variables. The gradients of repeated ids are
    summed first, for Keras' own optimizers too.

    Args:
        pairs: A list of `(optimizer, selector)` pairs. A selector is a glob on `variable.path`
            (where `*` also matches `/`), a layer, a variable, a callable without arguments that
            returns variables, or a list of those. Selectors are evaluated whenever the optimizer
            meets new variables.
        name: The optimizer's name.
        optimizers_and_vars: The name that TensorFlow Recommenders has for `pairs`.
        **kwargs: At most one of `clipnorm`, `clipvalue` and `global_clipnorm`, which clips all the
            gradients before the children get them. Keras' other arguments belong on the children.

    Raises:
        ValueError: If there are no pairs or, in training, if two selectors match one variable or
            none matches a variable that has a gradient.

    Example:
        >>> import keras, numpy as np, rowwise
        >>> model = keras.Sequential(
        ...     [keras.layers.Embedding(1000, 8), keras.layers.Dense(1, name="head")]
        ... )
        >>> optimizer = rowwise.CompositeOptimizer([
        ...     (rowwise.SparseOptimizer(rowwise.AdagradParameters(0.1)), "*/embeddings"),
        ...     (keras.optimizers.Adam(0.001), "*/head/*"),
        ... ])
        >>> model.compile(optimizer, loss="mse")
        >>> _ = model.fit(np.array([3, 14, 15, 3]), np.ones(4), batch_size=2, verbose=0)
        >>> int(optimizer.iterations.numpy())
        2
    """

    def __init__(
        self,
        pairs: Sequence[tuple[Any, Any]] | None = None,
        name: str | None = None,
        *,
        optimizers_and_vars: Sequence[tuple[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        pairs = list(arguments.either(pairs=pairs, optimizers_and_vars=optimizers_and_vars) or ())
        if not pairs:
            raise ValueError("CompositeOptimizer needs at least one (optimizer, selector) pair.")
        for pair in pairs:
            if not isinstance(pair, list | tuple) or len(pair) != 2:
                raise TypeError(f"Expected an (optimizer, selector) pair; got {pair!r}.")
        if others := sorted(kwargs.keys() - set(CLIP_MODES)):
            raise ValueError(
                f"CompositeOptimizer does not take {', '.join(others)}, as it changes no weight "
                "itself. Set that on its children."
            )
        KerasOptimizerSettings(0.0, **kwargs)
        super().__init__([optimizer for optimizer, _ in pairs], name=name, **kwargs)
        self._layout = _Layout([Selector(selector) for _, selector in pairs])

    def create_state(self, variables: list[Variable]) -> None:
        layout = self._layout
        loaded = {
            self.key_of(variable): (layout.saved or [])[index]["owner"]
            for index, variable in matching.match(layout.saved or [], variables).items()
        }
        owners = {key: owner for key, owner in loaded.items() if owner is not None} | layout.owners
        selections = [selector.select(variables) for selector in layout.selectors]
        layout.owners = self._claims(selections, settled=owners) | owners
        if not self.built and layout.saved is None:
            self._warn_of_unmatched_globs(variables)
        # A first call may carry only some variables. The others that are named get slots too.
        named = (variable for owned in selections for variable in owned if variable.trainable)
        known = {self.key_of(variable): variable for variable in (*variables, *named)}
        for index, child in enumerate(self._children):
            if owned := [v for key, v in known.items() if layout.owners.get(key) == index]:
                self.build_child(child, owned)

    @backend.keeps_updates_sparse
    def apply(
        self, grads: Sequence[Tensor], trainable_variables: Sequence[Variable] | None = None
    ) -> None:
        if self.is_empty_call(grads):
            return
        pairs = self.pair_up(grads, trainable_variables)
        if all(gradient is None for gradient in grads):
            raise ValueError("No gradients provided for any variable.")
        self._check_owned([variable for gradient, variable in pairs if gradient is not None])
        variables = [variable for _, variable in pairs]
        with backend.summed_over_replicas(grads) as grads:
            if any(getattr(self, mode) for mode in CLIP_MODES):
                grads = self.clipped(backend.sum_all_repeats(grads, variables))
            pairs = list(zip(grads, variables, strict=True))
            for index, child in enumerate(self._children):
                owned = [(g, v) for g, v in pairs if self._owner(v) == index]
                if any(gradient is not None for gradient, _ in owned):
                    self.apply_child(child, owned)
        self.iterations.assign_add(1)

    def require_owners(self, variables: list[Variable]) -> None:
        self._check_owned(variables)
        super().require_owners(variables)

    def _owner(self, variable: Variable) -> int | None:
        return self._layout.owners.get(self.key_of(variable))

    def _describe(self, index: int) -> str:
        return f"{self._children[index].name} (which selects {self._layout.selectors[index]})"

    def _claims(
        self, selections: list[list[Variable]], settled: dict[Hashable, int]
    ) -> dict[Hashable, int]:
        """Return the child that selects each variable, and raise if two select a new one."""
        claims: dict[Hashable, int] = {}
        conflicts = []
        for index, owned in enumerate(selections):
            for variable in owned:
                first = claims.setdefault(key := self.key_of(variable), index)
                if first != index and key not in settled:
                    conflicts.append(
                        f"{path_of(variable)} has two owners: {self._describe(first)} and "
                        f"{self._describe(index)}."
                    )
        if conflicts:
            raise ValueError(" ".join([*dict.fromkeys(conflicts), "Narrow one of the selectors."]))
        return claims

    def _check_owned(self, variables: list[Variable]) -> None:
        if orphans := [path_of(v) for v in variables if self._owner(v) is None]:
            children = "; ".join(map(self._describe, range(len(self._children))))
            advice = (
                "Widen a selector, or add a pair."
                if self._layout.saved is None
                else "A loaded optimizer knows only its globs and the variables that it was "
                "saved with, so compile the model with a new one."
            )
            raise ValueError(
                f"No optimizer owns {', '.join(orphans)}. The children are: {children}. {advice}"
            )

    def _warn_of_unmatched_globs(self, variables: list[Variable]) -> None:
        for child, selector in zip(self._children, self._layout.selectors, strict=True):
            for glob in selector.unmatched_globs(variables):
                paths = ", ".join(map(path_of, variables))
                warnings.warn(
                    f"The glob {glob!r} of {child.name} matches none of: {paths}. Frozen layers "
                    "are not among them.",
                    stacklevel=2,
                )

    def get_config(self) -> dict[str, Any]:
        selectors, resolved = self._layout.selectors, self._layout.saved
        if self.built:
            variables = self.known_variables()
            resolved = [
                entry | {"owner": self._owner(variable)}
                for variable, entry in zip(variables, self.describe(variables), strict=True)
            ]
        elif resolved is None and not all(selector.is_only_globs for selector in selectors):
            # With no list of the model's variables, these can be found again by path alone.
            selections = [selector.select([]) for selector in selectors]
            resolved = [
                matching.describe(variable, ordered=False) | {"owner": index}
                for index, owned in enumerate(selections)
                for variable in owned
            ]
        return {
            "name": self.name,
            "optimizers": [keras.optimizers.serialize(child) for child in self._children],
            "globs": [selector.globs for selector in selectors],
            "layout": resolved,
            **{mode: getattr(self, mode) for mode in CLIP_MODES},
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = dict(config)
        children = [
            keras.optimizers.deserialize(c, custom_objects) for c in config.pop("optimizers")
        ]
        saved = config.pop("layout")
        composite = cls(list(zip(children, config.pop("globs"), strict=True)), **config)
        composite._layout.saved = saved
        return composite
