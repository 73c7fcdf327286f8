"""One optimizer made of several, each with its own variables."""

import warnings
from collections.abc import Hashable, Sequence
from typing import Any, NoReturn, Self

import keras

from rowwise.optimizers import rows
from rowwise.optimizers.base import pair_up, path_of
from rowwise.optimizers.keras_hooks import HookedOptimizer
from rowwise.optimizers.rows import Variable
from rowwise.optimizers.rules import Tensor
from rowwise.optimizers.selectors import Selector


@keras.saving.register_keras_serializable("rowwise")
class CompositeOptimizer(HookedOptimizer):
    """Gives each variable's gradient to the one optimizer that owns it.

    The result is that of each child run alone on its own variables, with repeated ids summed
    for stock Keras optimizers too.

    Args:
        pairs: `(optimizer, selector)` pairs. A selector is a glob on `variable.path` (`*`
            crosses `/`), a layer, a variable, a callable without arguments that returns
            variables, or a list of those. Selectors are read when the optimizer is built.
        name: The optimizer's name.
    """

    def __init__(self, pairs: Sequence[tuple[Any, Any]], name: str | None = None) -> None:
        super().__init__(learning_rate=0.0, name=name)
        pairs = list(pairs)
        _check_pairs(pairs)
        self.optimizers = [optimizer for optimizer, _ in pairs]
        self._selectors = [Selector(selector) for _, selector in pairs]
        self._owner_of: dict[Hashable, int] = {}
        self._saved_layout: list[dict[str, Any]] | None = None

    @property
    def variables(self) -> list[Variable]:
        return [self.iterations, *(v for child in self.optimizers for v in child.variables)]

    @property
    def learning_rate(self) -> NoReturn:
        raise AttributeError("Each child has its own learning rate: see `optimizer.optimizers`.")

    def build(self, variables: Sequence[Variable]) -> None:
        if self.built:
            return
        variables = list(variables)
        if self._saved_layout is None:
            shares = [selector.select(variables) for selector in self._selectors]
            self._warn_of_idle_globs(variables)
        else:
            variables = _in_saved_order(variables, self._saved_layout)
            owners = [entry["owner"] for entry in self._saved_layout]
            shares = [
                [v for v, owner in zip(variables, owners, strict=True) if owner == index]
                for index in range(len(self.optimizers))
            ]
        self._owner_of = self._owners(shares)
        super().build(variables)
        # A first call may carry only some variables, so the others that are named get slots too.
        named = (variable for share in shares for variable in share if variable.trainable)
        known = {self.variable_key(variable): variable for variable in (*variables, *named)}
        for index, child in enumerate(self.optimizers):
            share = [v for key, v in known.items() if self._owner_of.get(key) == index]
            if share and not child.built:
                child.build(share)

    def apply(
        self, grads: Sequence[Tensor], trainable_variables: list[Variable] | None = None
    ) -> None:
        if len(grads) == 0:
            return
        variables = self.variables_or_built(trainable_variables)
        pairs = pair_up(grads, variables)
        self.build(variables)
        if all(gradient is None for gradient in grads):
            raise ValueError("No gradients provided for any variable.")
        self._check_owned([variable for gradient, variable in pairs if gradient is not None])
        for index, child in enumerate(self.optimizers):
            share = [(g, v) for g, v in pairs if self._owner(v) == index]
            if any(gradient is not None for gradient, _ in share):
                child.apply([rows.sum_repeats(*pair) for pair in share], [v for _, v in share])
        self.iterations.assign_add(1)

    def get_slot(self, variable: Variable, name: str) -> Variable:
        """The state called `name` that the variable's owner keeps for it."""
        index = self._owner(variable)
        if index is None:
            raise ValueError(f"No optimizer of {self.name} owns {path_of(variable)}.")
        child = self.optimizers[index]
        if hasattr(child, "get_slot"):
            return child.get_slot(variable, name)
        wanted = f"{getattr(variable, 'path', variable.name)}_{name}"
        wanted = wanted.replace("/", "_").replace(":", "_")
        slots = [slot for slot in child.variables if slot.name == wanted]
        if len(slots) != 1:
            raise KeyError(f"{child.name} has no single slot {name!r} for {path_of(variable)}.")
        return slots[0]

    def finalize_variable_values(self, var_list: Sequence[Variable]) -> None:
        for index, child in enumerate(self.optimizers):
            if share := [variable for variable in var_list if self._owner(variable) == index]:
                child.finalize_variable_values(share)

    def _owner(self, variable: Variable) -> int | None:
        return self._owner_of.get(self.variable_key(variable))

    def _describe(self, index: int) -> str:
        return f"{self.optimizers[index].name} (which selects {self._selectors[index]})"

    def _owners(self, shares: list[list[Variable]]) -> dict[Hashable, int]:
        owners: dict[Hashable, int] = {}
        for index, share in enumerate(shares):
            for variable in share:
                first = owners.setdefault(self.variable_key(variable), index)
                if first != index:
                    raise ValueError(
                        f"{path_of(variable)} has two owners: {self._describe(first)} and "
                        f"{self._describe(index)}. Narrow one of the selectors."
                    )
        return owners

    def _check_owned(self, variables: list[Variable]) -> None:
        if orphans := [path_of(v) for v in variables if self._owner(v) is None]:
            children = "; ".join(map(self._describe, range(len(self.optimizers))))
            raise ValueError(
                f"No optimizer owns {', '.join(orphans)}. The children are: {children}. Widen a "
                "selector. If a glob does match, it has not seen these variables: call "
                "`optimizer.build(variables)` with all of them before the first step."
            )

    def _warn_of_idle_globs(self, variables: list[Variable]) -> None:
        for child, selector in zip(self.optimizers, self._selectors, strict=True):
            for glob in selector.idle_globs(variables):
                paths = ", ".join(map(path_of, variables))
                warnings.warn(
                    f"The glob {glob!r} of {child.name} matches none of: {paths}.", stacklevel=2
                )

    def set_weights(self, weights: Sequence[Any]) -> None:
        for variable, value in zip(self.variables, weights, strict=True):
            variable.assign(value)

    def save_own_variables(self, store: Any) -> None:
        # Keras visits the children by itself.
        store["0"] = self.iterations.numpy()

    def load_own_variables(self, store: Any) -> None:
        if "0" in store.keys():  # noqa: SIM118 - Keras' store has no `in` of its own
            self.iterations.assign(store["0"])

    def get_config(self) -> dict[str, Any]:
        layout = self._saved_layout
        if self.built:
            layout = [
                {"path": path_of(v), "shape": list(v.shape), "owner": self._owner(v)}
                for v in self.variables_or_built(None)
            ]
        elif layout is None and not all(selector.is_text for selector in self._selectors):
            raise ValueError(
                "Only globs can be saved before the optimizer is built. Call "
                "`optimizer.build(model.trainable_variables)` first."
            )
        return {
            "name": self.name,
            "optimizers": [keras.optimizers.serialize(child) for child in self.optimizers],
            "globs": [selector.globs for selector in self._selectors],
            "layout": None if layout is None else [dict(entry) for entry in layout],
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        children = [keras.optimizers.deserialize(c, custom_objects) for c in config["optimizers"]]
        composite = cls(list(zip(children, config["globs"], strict=True)), name=config["name"])
        composite._saved_layout = config["layout"]
        return composite


def _check_pairs(pairs: list[Any]) -> None:
    if not pairs:
        raise ValueError("CompositeOptimizer needs at least one (optimizer, selector) pair.")
    for pair in pairs:
        is_pair = isinstance(pair, list | tuple) and len(pair) == 2
        if not (is_pair and isinstance(pair[0], keras.optimizers.Optimizer)):
            raise TypeError(f"Expected a pair of a Keras optimizer and a selector; got {pair!r}.")
        child = pair[0]
        if child.loss_scale_factor or isinstance(child, keras.optimizers.LossScaleOptimizer):
            raise ValueError(
                f"{child.name} scales the loss, but the children share one loss. Wrap the whole "
                "composite in a LossScaleOptimizer instead."
            )
    if len({id(child) for child, _ in pairs}) < len(pairs):
        raise ValueError("An optimizer stands in two pairs. Give it one, with a list of selectors.")


def _in_saved_order(variables: list[Variable], layout: list[dict[str, Any]]) -> list[Variable]:
    """Match by path or else, since Keras renumbers layers such as `dense_1`, by position."""
    by_path = {path_of(variable): variable for variable in variables}
    if sorted(by_path) == sorted(entry["path"] for entry in layout):
        variables = [by_path[entry["path"]] for entry in layout]
    if [list(v.shape) for v in variables] != [list(entry["shape"]) for entry in layout]:
        raise ValueError(
            f"The optimizer was saved for {[entry['path'] for entry in layout]}, whose shapes "
            f"are not those of {list(by_path)}."
        )
    return variables
