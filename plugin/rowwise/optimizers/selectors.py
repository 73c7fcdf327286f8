"""The selectors by which a `CompositeOptimizer` assigns variables to its children."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any

import keras

from rowwise.backends.portable import Variable
from rowwise.optimizers import stacks
from rowwise.optimizers.slots import path_of


class Selector:
    """A glob, a layer, a variable, a callable that returns variables, or a list of those."""

    def __init__(self, given: Any) -> None:
        self._parts = _flatten(given)
        for part in self._parts:
            if hasattr(part, "named_parameters") and not isinstance(part, keras.Layer):
                raise TypeError(
                    f"A PyTorch {type(part).__name__} is not a selector. Wrap its parameters in "
                    "`keras.Variable`, and give those."
                )
            if not (isinstance(part, str) or _is_variable(part) or callable(part)):
                raise TypeError(
                    "A selector is a glob, a layer, a variable, a callable that returns "
                    f"variables, or a list of those; got {part!r}."
                )

    @property
    def globs(self) -> list[str]:
        """The parts that are globs."""
        return [part for part in self._parts if isinstance(part, str)]

    @property
    def is_only_globs(self) -> bool:
        """Whether every part is a glob, so that a config can store the selector as it is."""
        return len(self.globs) == len(self._parts)

    def select(self, candidates: Sequence[Variable]) -> list[Variable]:
        """Return the candidates that the globs match, and every variable that a part names."""
        selected = [variable for part in self._parts for variable in _select(part, candidates)]
        for variable in selected:
            stacks.refuse_one_table(variable)
            self._refuse_part_of_stack(variable)
        return selected

    def unmatched_globs(self, candidates: Sequence[Variable]) -> list[str]:
        """Return the globs that match none of the candidates."""
        return [glob for glob in self.globs if not _select(glob, candidates)]

    def _refuse_part_of_stack(self, variable: Variable) -> None:
        """Raise if the globs match some tables of a stack, but neither all nor the stack."""

        def matches(path: str) -> bool:
            return any(fnmatchcase(path, glob) for glob in self.globs)

        tables = stacks.table_paths(variable)
        missed = [path for path in tables if not matches(path)]
        if 0 < len(missed) < len(tables) and not matches(path_of(variable)):
            raise ValueError(
                f"The selector {self} matches some tables of the stack {path_of(variable)}, but "
                f"not {', '.join(missed)}. A stack has one optimizer. Select all its tables, or "
                "put those that differ in an EmbeddingCollection of their own."
            )

    def __str__(self) -> str:
        return ", ".join(map(_describe, self._parts)) or "nothing"


def _flatten(given: Any) -> list[Any]:
    if isinstance(given, list | tuple):
        return [part for item in given for part in _flatten(item)]
    return [given]


def _is_variable(part: Any) -> bool:
    return hasattr(part, "assign") and hasattr(part, "shape")


def _select(part: str | Variable | Callable[[], Any], candidates: Sequence[Variable]) -> list[Any]:
    if isinstance(part, str):
        return [
            variable
            for variable in candidates
            if any(
                fnmatchcase(path, part)
                for path in (path_of(variable), *stacks.table_paths(variable))
            )
        ]
    if isinstance(part, keras.Layer):
        return list(part.trainable_variables)
    if _is_variable(part):
        return [part]
    returned = part()
    if returned is None:
        return []
    variables = [returned] if _is_variable(returned) else _flatten(list(returned))
    if not all(map(_is_variable, variables)):
        raise TypeError(f"The selector {_describe(part)} must return variables; got {returned!r}.")
    return variables


def _describe(part: Any) -> str:
    if isinstance(part, str):
        return repr(part)
    if isinstance(part, keras.Layer):
        return f"layer {part.name}"
    if _is_variable(part):
        return f"variable {path_of(part)}"
    return f"{getattr(part, '__name__', part)}()"
