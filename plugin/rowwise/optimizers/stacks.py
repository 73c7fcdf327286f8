"""The checks that keep an optimizer from treating one table of a stack apart from the others.

A stack is a variable of `EmbeddingCollection(stacked=True)` that holds several tables.
"""

from collections.abc import Sequence
from typing import Any

from rowwise.backends.portable import Variable


def table_paths(variable: Variable) -> list[str]:
    """Return the path that each table of a stack would have alone. Other variables have none."""
    names = getattr(variable, "stacked_tables", ())
    return ["/".join([*variable.path.split("/")[:-2], name, variable.name]) for name in names]


def refuse_one_table(given: Any) -> None:
    """Raise if this is what `get_table` returns for a table in a stack."""
    if (stack := getattr(given, "stack", None)) is not None:
        raise ValueError(
            f"The table {given.name!r} is only a part of the variable {stack.path}, and an "
            "optimizer owns whole variables. Pass the table's `stack`, or put the table in an "
            "EmbeddingCollection of its own."
        )


def refuse_clipnorm(optimizer: Any, variables: Sequence[Variable]) -> None:
    """Raise if the optimizer limits each variable's norm, and one of these is a stack."""
    if optimizer.clipnorm and (stack := next(filter(table_paths, variables), None)) is not None:
        raise ValueError(
            f"The clipnorm of {optimizer.name} cannot clip each table of {stack.path} separately. "
            "Use global_clipnorm or clipvalue, or pass stacked=False."
        )
