"""Which of a model's columns describe the user, and which the item."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from rowwise.families.base import Side
from rowwise.settings.checks import suggest


class Roles(NamedTuple):
    user: str | None
    item: str
    item_features: Sequence[str] = ()
    """Every other column goes with the user."""

    def sides(self, inputs: Iterable[str], numeric: Mapping[str, int]) -> tuple[Side, Side]:
        """`inputs` are the names from `bags.inputs_of`, and `numeric` each column's width."""
        columns = [name.partition("\0")[0] for name in inputs]
        numbers = [column for column, width in numeric.items() for _ in range(width)]
        of_item = {self.item, *self.item_features}

        def places(names: list[str], is_item: bool, first: str | None) -> tuple[int, ...]:
            found = [index for index, name in enumerate(names) if (name in of_item) == is_item]
            return tuple(sorted(found, key=lambda index: names[index] != first))

        return (
            Side("user", places(columns, False, self.user), places(numbers, False, None)),
            Side("item", places(columns, True, self.item), places(numbers, True, None)),
        )


def column_to_list(lacking: Sequence[str], item: str | None) -> str | None:
    """The one to recommend, given the id columns that the rows lack. None if it is unclear."""
    if item and (item in lacking or not lacking):
        return item
    return lacking[0] if len(lacking) == 1 else None


def why_unlistable(column: str, single_valued: Sequence[str]) -> str | None:
    if column in single_valued:
        return None
    choices = suggest(column, single_valued)
    return f"The model has no column {column!r} with one id in a cell. {choices}"
