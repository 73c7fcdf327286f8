"""Reads JSON Lines.

PyArrow's reader refuses a column with both 42 and "42", and rounds ids past int64. So Python
parses each line, and keeps its numbers as text.
"""

import io
import json
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from rowwise_tasks.data.data_file import DataFile, Raw
from rowwise_tasks.data.sources import BadFile
from rowwise_tasks.spec.data import Format

_BLOCK_BYTES = 1 << 20
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=partial(re.compile(r"\.0+$").sub, ""), parse_constant=lambda _: None
)


class JsonFile(DataFile):
    """Its columns are the keys in its first megabyte. An object that lacks one has a blank."""

    advice_on_columns = " Those are the keys in its first megabyte."

    def __init__(self, path: Path, name: str, form: Format) -> None:
        self._path, self.name, self.form = path, name, form
        with closing(self._blocks()) as blocks:
            first = next((objects for objects, _ in blocks if objects), {})
        if not first:
            raise BadFile(f"{name} is empty. Give it one JSON object a line.")
        super().__init__(name, form, list({key: 0 for row in first.values() for key in row}))
        self.note_unused("delimiter", "columns", "decimal")

    def raw(self, positions: Sequence[int]) -> Iterator[Raw]:
        for objects, share in self._blocks():
            rows, place = objects.values(), partial(_place, list(objects))
            try:
                columns = {i: _array([row.get(self.names[i]) for row in rows]) for i in positions}
            except UnicodeError as error:
                raise BadFile(f"{self.name} has text that is not Unicode: {error}") from None
            yield Raw(columns, len(rows), place, share)

    def _blocks(self) -> Generator[tuple[dict[int, dict[str, Any]], float]]:
        """Objects by their line, and the share of the file that is read."""
        codec = "utf-8-sig" if self.form.encoding == "utf-8" else self.form.encoding
        number, size = 0, max(1, self._path.stat().st_size)
        try:
            with self._path.open("rb") as stored, io.TextIOWrapper(stored, codec) as file:
                while lines := file.readlines(_BLOCK_BYTES):
                    first, number = number + 1, number + len(lines)
                    objects = {
                        at: self._object(line, at)
                        for at, line in enumerate(lines, first)
                        if at > (self.form.skip_rows or 0) and not line.isspace()
                    }
                    yield objects, stored.tell() / size
        except UnicodeError as error:
            raise BadFile(
                f"{self.name} is not {self.form.encoding} text ({error}). Correct "
                "data.format.encoding, or set data.format.type or compression."
            ) from None

    def _object(self, line: str, number: int) -> dict[str, Any]:
        try:
            found = _DECODER.decode(line)
        except (ValueError, RecursionError) as error:
            found = f"is not JSON ({getattr(error, 'msg', error)})"
        else:
            found = found if isinstance(found, dict) else "holds no object"
        if not isinstance(found, dict):
            raise BadFile(f"{self.name}, line {number}: it {found}. Give one whole object a line.")
        return found


def _place(lines: Sequence[int], index: int) -> str:
    return f"line {lines[index]}"


def _array(values: list[Any]) -> pa.Array:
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
