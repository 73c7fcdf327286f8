"""Reads JSON objects as rows: one on each line, or all in an array.

PyArrow's reader refuses a column with both 42 and "42", and rounds ids past int64. So Python
parses each object, and keeps its numbers as text.
"""

import io
import json
import re
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from rowwise_tasks.data.cells import holds
from rowwise_tasks.data.data_file import MAX_COLUMNS, DataFile, EmptyFile, Raw
from rowwise_tasks.data.json_text import MAX_CHARACTERS, BadJson, JsonText
from rowwise_tasks.data.sources import BadFile
from rowwise_tasks.data.unpacking import not_text
from rowwise_tasks.spec.data import Format

_BLOCK_CHARACTERS = 1 << 20
_ROWS_A_BLOCK = 1 << 16
_CELLS_A_BLOCK = 1 << 20
_NO_TEXT = re.compile("[\udc80-\udcff]")
_REMEDY = (
    "Give one object for each row, on lines of their own or in an array. If the file is not JSON "
    "text, set data.format.type, compression or encoding."
)
_TRAILING_ZEROS = re.compile(r"\.0+$")


class _Fraction(str):
    """The text of a JSON number with a point or an exponent, which no decimal comma applies to."""

    __slots__ = ()


def _number(text: str) -> str:
    """Keep a JSON float as text, without a fraction that is all zeros."""
    if text.endswith(".0"):  # As pandas writes most whole numbers.
        return text[:-2]
    return _Fraction(_TRAILING_ZEROS.sub("", text) if text[-1] == "0" else text)


_DECODER = json.JSONDecoder(parse_int=str, parse_float=_number, parse_constant=lambda _: None)


class _Block(NamedTuple):
    """Some parsed objects, with the line on which each begins."""

    lines: list[int]
    objects: list[dict[str, Any]]
    share_read: float


class JsonFile(DataFile):
    """A file of JSON objects, whose columns are the keys in its first megabyte.

    An object that lacks a key has a blank in that column.
    """

    advice_on_columns = (
        " Those are the keys in its first megabyte. If its rows lie under one of them, save that "
        "array alone."
    )

    def __init__(self, path: Path, name: str, form: Format, share: float = 1) -> None:
        """Open `path`, a UTF-8 copy of this `share` of the source, and find its columns."""
        self._path, self.name, self.form = path, name, form
        self._share, self.is_cut = share, share < 1
        with closing(self._blocks(_ROWS_A_BLOCK)) as blocks:
            first = next(blocks, None)
        if first is None or not (keys := _columns_of(first.objects)):
            raise EmptyFile(f"{name} is empty. Give it one JSON object for each row.")
        self._keys = keys
        super().__init__(
            name, form, [key.encode(errors="backslashreplace").decode() for key in keys]
        )
        self.note_unused("delimiter", "quotes", "columns", "sheet")

    def _raw(self, positions: Sequence[int]) -> Iterator[Raw]:
        known = set(self._keys)
        for lines, rows, share in self._blocks(
            min(_ROWS_A_BLOCK, _CELLS_A_BLOCK // len(positions))
        ):
            other_keys: dict[int, list[str]] = {}
            for key in sorted(set().union(*rows) - known):
                for position in self.positions(key)[:1]:
                    other_keys.setdefault(position, []).append(key)
            columns, fractions = {}, set()
            for position in positions:
                own = self._keys[position]
                values = [row.get(own) for row in rows]
                for key in other_keys.get(position, ()):
                    values = [
                        row.get(key) if x is None else x
                        for x, row in zip(values, rows, strict=True)
                    ]
                columns[position] = self._array(values, lines, position)
                if _has_fractions(values, columns[position]):
                    fractions.add(position)
            yield Raw(columns, len(rows), partial(_place, lines), share, fractions)

    def _array(self, values: list[Any], lines: list[int], position: int) -> pa.Array:
        try:
            return _array(values)
        except UnicodeError:
            texts = (json.dumps(value, ensure_ascii=False) for value in values)
            index = next(i for i, x in enumerate(texts) if re.search("[\ud800-\udfff]", x))
            detail = (
                "The cell has half of a surrogate pair, which is not Unicode. Correct the text."
            )
            raise self.bad_cell(_place(lines, index), self.names[position], detail) from None

    def _blocks(self, most_rows: int) -> Generator[_Block]:
        size, skip = max(1, self._path.stat().st_size), self.form.skip_rows or 0
        with (
            self._path.open("rb") as stored,
            io.TextIOWrapper(stored, "utf-8", "surrogateescape") as file,
        ):
            for _ in islice(iter(partial(file.readline, MAX_CHARACTERS), ""), skip):
                pass
            lines, objects, characters = [], [], 0
            for line, value, length in self._objects(JsonText(file, _DECODER, skip + 1), stored):
                lines.append(line)
                objects.append(value)
                if (characters := characters + length) > _BLOCK_CHARACTERS or len(
                    lines
                ) >= most_rows:
                    yield _Block(lines, objects, min(0.999, stored.tell() / size) * self._share)
                    lines, objects, characters = [], [], 0
            if lines:
                yield _Block(lines, objects, self._share)

    def _objects(self, text: JsonText, stored: io.BufferedReader) -> Iterator[tuple[int, Any, int]]:
        """Yield each object as (its line, the object, the length of its text)."""
        try:
            while text.peek():
                for _ in text.members("]") if text.take("[") else [None]:
                    text.peek()
                    line = text.line
                    value, source = text.value()
                    if not source.isascii() and _NO_TEXT.search(source):
                        raise not_text(self.name, self.form, line)
                    if not isinstance(value, dict):
                        raise BadFile(f"{self.name}, line {line}: it holds no object. {_REMEDY}")
                    yield line, value, len(source)
        except (BadJson, RecursionError) as error:
            if self.is_cut and not stored.peek(1) and "too large" not in str(error):
                return  # The copy ends in this row.
            what = error if isinstance(error, BadJson) else "nests too deeply"
            raise BadFile(f"{self.name}, line {text.line}: it {what}. {_REMEDY}") from None


def _columns_of(objects: list[dict[str, Any]]) -> list[str]:
    """Return the objects' keys. Two that differ only in case are one, unless an object has both."""
    keys = list({key: None for row in objects for key in row})
    first = {key.strip().casefold(): key for key in reversed(keys)}
    if len(first) == len(keys) or len(keys) > MAX_COLUMNS:
        return keys
    apart: set[str] = set()
    for row in objects:
        counts = Counter(key.strip().casefold() for key in row)
        apart.update(name for name, count in counts.items() if count > 1)
    return [x for x in keys if (name := x.strip().casefold()) in apart or first[name] == x]


def _has_fractions(values: list[Any], array: pa.Array) -> bool:
    if pa.types.is_list(array.type):
        values = [x for value in values for x in (value if isinstance(value, list) else [value])]
    elif not holds(array, b"."):
        return False
    return _Fraction in map(type, values)


def _place(lines: Sequence[int], index: int) -> str:
    return f"line {lines[index]}"


def _array(values: list[Any]) -> pa.Array:
    """Return values as an array of text or, if any is a list, of lists of text."""
    try:
        return pa.array(values, pa.string())
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        pass
    if not any(isinstance(value, list) for value in values):
        return pa.array(map(_text, values), pa.string())
    lists = ([*map(_text, x if isinstance(x, list) else [x])] for x in values)
    return pa.array(lists, pa.list_(pa.string()))


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)
