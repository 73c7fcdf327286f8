"""Which of a model's columns describe the user, and which the item."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from rowwise.families.base import Side
from rowwise.settings.checks import suggest


class Roles(NamedTuple):
    """The columns that identify the user and the item, and those that describe the item."""

    user: str | None
    item: str
    item_features: Sequence[str] = ()
    """The columns that describe the item. Every other column goes with the user."""

    def sides(self, inputs: Iterable[str], numeric: Mapping[str, int]) -> tuple[Side, Side]:
        """Divide the model's inputs into the user's and the item's.

        Args:
            inputs: The names of the id inputs, from `bags.inputs_of`.
            numeric: The number of inputs that each numeric column becomes.
        """
        columns = [name.partition("\0")[0] for name in inputs]
        numbers = [column for column, width in numeric.items() for _ in range(width)]
        of_item = {self.item, *self.item_features}

        def positions(names: list[str], is_item: bool, first: str | None) -> tuple[int, ...]:
            chosen = [index for index, name in enumerate(names) if (name in of_item) == is_item]
            return tuple(sorted(chosen, key=lambda index: names[index] != first))

        return (
            Side("user", positions(columns, False, self.user), positions(numbers, False, None)),
            Side("item", positions(columns, True, self.item), positions(numbers, True, None)),
        )


def column_to_recommend(lacking: Sequence[str], item: str | None) -> str | None:
    """Return the column to recommend, given the id columns that the rows lack.

    `item` is the spec's item column, if it has one. The result is None if the choice is unclear.
    """
    if item and (item in lacking or not lacking):
        return item
    return lacking[0] if len(lacking) == 1 else None


def why_not_recommendable(column: str, single_valued: Sequence[str]) -> str | None:
    """Return why a column's ids cannot be recommended, or None if they can."""
    if column in single_valued:
        return None
    choices = suggest(column, single_valued)
    return f"The model has no column {column!r} with one id in a cell. {choices}"
