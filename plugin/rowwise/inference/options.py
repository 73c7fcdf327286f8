"""The options of a request for recommendations, and the choice of the column to list."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

from rowwise.encoding.encoder import Encoder
from rowwise.encoding.frames import Row
from rowwise.encoding.roles import column_to_recommend, why_not_recommendable
from rowwise.settings.checks import suggest


class BadOption(ValueError):
    """An option of a request for recommendations is wrong. `path` names it."""

    def __init__(self, path: tuple[str | int, ...], detail: str) -> None:
        super().__init__(f"{'/'.join(map(str, path))}: {detail}")
        self.path, self.detail = path, detail


def check_k(k: Any) -> None:
    """Raise `BadOption` unless `k` can be the length of a list."""
    if isinstance(k, bool) or not isinstance(k, Integral) or k < 1:
        raise BadOption(("k",), f"k must be a whole number of 1 or more, not {k!r}.")


def as_list(given: Iterable[Any], *option: str | int) -> list[Any]:
    """Return an option's ids as a list, or raise `BadOption` if they are one string."""
    if isinstance(given, str | bytes):
        raise BadOption(option, f"{option[0]} is one string. Give a list of ids.")
    if not isinstance(given, Iterable):
        raise BadOption(option, f"Give a list of ids, and not {given!r:.80}.")
    return list(given)


def item_column(encoder: Encoder, column: str | None) -> str:
    """Return the items' column where no rows could tell: `column`, or else `data.item`."""
    if column is None and not encoder.roles:
        choices = suggest("", encoder.single_valued)
        raise BadOption(("column",), f"The job named no data.item, so set column. {choices}")
    return column_for(encoder, [], column)


def column_for(encoder: Encoder, rows: Sequence[Row], column: str | None) -> str:
    """Return the column to recommend: `column` if given, or else the one that the rows lack."""
    choices, roles = encoder.single_valued, encoder.roles
    if column is not None:
        if detail := why_not_recommendable(column, choices):
            raise BadOption(("column",), detail)
        return column
    lacking = [name for name in choices if not any(name in row for row in rows)]
    if inferred := column_to_recommend(lacking, roles.item if roles else None):
        return inferred
    if lacking and not rows:
        return lacking[0]
    if not lacking:
        detail = "The rows have every id column. Leave out the one to recommend, or set column."
        raise BadOption(("column",), f"{detail} {suggest('', choices)}")
    raise BadOption(
        ("column",),
        f"The rows lack {' and '.join(map(repr, lacking))}. Give all but the one to recommend. If "
        "some describe the item, train with data.user, data.item and data.item_features.",
    )
