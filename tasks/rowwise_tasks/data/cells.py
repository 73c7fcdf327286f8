"""What a cell's text means: as an id, a number or a label."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from rowwise.models.encoder import MISSING

_MISSING = pa.array(MISSING)
_PADDED_QUOTE = r'^\s+"([^"]*)"\s*$'
_TRUTHS = {"true": "1", "false": "0"}


class BadCell(Exception):
    def __init__(self, index: int, detail: str) -> None:
        super().__init__(detail)
        self.index = index


def text(cells: pa.Array) -> pa.Array:
    """Bytes as text, without the spaces around it. An id is this and nothing more."""
    decoded = _cast(
        cells,
        pa.string(),
        lambda index: (
            f"{cells[index].as_py()!r} is not UTF-8. Save the file as UTF-8, or set "
            "data.format.encoding, for example to 'cp1252'."
        ),
    )
    trimmed = pc.utf8_trim_whitespace(decoded)
    if pc.ends_with(trimmed, '"').true_count:
        # Arrow sees quotes only straight after a delimiter, and people type a space there.
        return pc.utf8_trim_whitespace(pc.replace_substring_regex(decoded, _PADDED_QUOTE, r"\1"))
    return trimmed


def numbers(cells: pa.Array, decimal: str) -> pa.Array:
    """Null where a value is missing, NaN or infinite."""
    lower = pc.utf8_lower(cells)
    spelt = pc.if_else(pc.is_in(lower, _MISSING), None, lower)
    if decimal == ",":
        # A point could be a thousands mark or a decimal one, so it must not pass as either.
        spelt = pc.replace_substring(pc.replace_substring(spelt, ".", "!"), ",", ".")

    def explain(index: int) -> str:
        value, other = cells[index].as_py(), "." if decimal == "," else ","
        if other not in value:
            return f"{value!r} is not a number. Correct the cell, or use another column."
        return (
            f"{value!r} is not a number. If {other!r} is its decimal mark, set "
            f"data.format.decimal to {other!r}. If it marks thousands, save the file without it."
        )

    values = _cast(spelt, pa.float64(), explain)
    return pc.if_else(pc.is_finite(values), values, None)


def labels(cells: pa.Array, decimal: str, binary: bool) -> pa.Array:
    spelt = cells
    if binary:
        words = pc.index_in(pc.utf8_lower(cells), pa.array(list(_TRUTHS)))
        spelt = pc.coalesce(pc.take(pa.array(list(_TRUTHS.values())), words), cells)
        wanted = "A binary label is 0, 1, true or false"
    else:
        wanted = "A label is a finite number"

    def refusal(index: int) -> BadCell:
        value = cells[index].as_py()
        found = repr(value) if value else "a blank"
        return BadCell(index, f"{wanted}, not {found}. Correct the cell, or remove its row.")

    try:
        values = numbers(spelt, decimal)
    except BadCell as error:
        if binary and "," not in cells[error.index].as_py():
            raise refusal(error.index) from None
        raise
    fits = pc.or_(pc.equal(values, 0), pc.equal(values, 1)) if binary else pc.is_valid(values)
    if (index := pc.index(fits.fill_null(False), False).as_py()) >= 0:
        raise refusal(index)
    return values


def _cast(cells: pa.Array, kind: pa.DataType, explain: Callable[[int], str]) -> pa.Array:
    try:
        return cells.cast(kind)
    except pa.ArrowInvalid:
        pass
    # Arrow does not say which cell it was, so halve the range until one is left.
    low, high = 0, len(cells)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            cells[low:middle].cast(kind)
            low = middle
        except pa.ArrowInvalid:
            high = middle
    raise BadCell(low, explain(low))
