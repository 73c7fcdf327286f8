"""Parses a long JSON text one value at a time, so that memory does not grow with its size."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

MAX_CHARACTERS = 8 << 20
"""The greatest length of one value."""
MAX_ITEMS = 500_000
"""The most items in one value. Python needs up to 130 bytes for an item as small as `[]`."""
_PIECE = 1 << 17
_MARGIN = 16
"""A value that ends or fails within this many characters of the buffer's end may continue beyond
it."""
_SPACE = re.compile(r"[ \t\r\n]*")


class BadJson(ValueError):
    """A text is not JSON, or is too large. The message completes a sentence that begins "it"."""


def count_items(text: str) -> int:
    """Return an upper bound on a JSON text's items. Commas and brackets in strings count too."""
    return sum(map(text.count, ",[{"))


class JsonText:
    """A cursor over a JSON text, which reads only as much of the file as the next value needs."""

    def __init__(self, file: TextIO, decoder: json.JSONDecoder, line: int = 1) -> None:
        self._file, self._decode = file, decoder.raw_decode
        self._text, self._at, self._has_more = "", 0, True
        self.line = line
        """The line number of the next character."""

    def peek(self) -> str:
        """Skip whitespace and return the next character, or an empty string at the end."""
        while True:
            if (mark := self._text[self._at : self._at + 1]) not in " \t\r\n":
                return mark
            space = _SPACE.match(self._text, self._at)
            assert space
            self._advance(space.end())
            if self._at == len(self._text):
                if not self._has_more:
                    return ""
                self._read_more()

    def take(self, mark: str) -> bool:
        """Consume this character if it comes next, and return whether it did."""
        is_next = self.peek() == mark
        self._at += is_next
        return is_next

    def value(self) -> tuple[Any, str]:
        """Consume the next value, and return it with its text."""
        self.peek()
        while True:
            try:
                parsed, end = self._decode(self._text, self._at)
            except json.JSONDecodeError as error:
                may_go_on = "Unterminated" in error.msg or error.pos > len(self._text) - _MARGIN
                if not (may_go_on and self._has_more):
                    raise BadJson(f"is not JSON ({error.msg.removesuffix(' at')})") from None
            except ValueError as error:  # Python limits the digits of a whole number.
                raise BadJson(f"is not JSON ({error})") from None
            else:
                if end <= len(self._text) - _MARGIN or not self._has_more:
                    text = self._text[self._at : end]
                    self._advance(end)
                    return parsed, text
                del parsed
            self._read_more()

    def members(self, closing: str) -> Iterator[None]:
        """Yield before each member of an open list or object, for the caller to consume it."""
        is_first = True
        while not self.take(closing):
            if not is_first and not self.take(","):
                raise BadJson(f"is not JSON (Expecting ',' or '{closing}')")
            is_first = False
            yield

    def _advance(self, end: int) -> None:
        self.line += self._text.count("\n", self._at, end)
        self._at = end

    def _read_more(self) -> None:
        """Double the unread buffer, which is all one value, within the limits of a value."""
        pieces = [self._text[self._at :]]
        size, items = len(pieces[0]), count_items(pieces[0])
        if size > MAX_CHARACTERS or items > MAX_ITEMS:
            raise BadJson(
                f"is too large, as a row may have at most {MAX_ITEMS:,} values and "
                f"{MAX_CHARACTERS >> 20} MiB"
            )
        wanted = min(2 * size, MAX_CHARACTERS)
        while self._has_more and size <= wanted and items <= MAX_ITEMS:
            pieces.append(piece := self._file.read(_PIECE))
            size, items = size + len(piece), items + count_items(piece)
            self._has_more = len(piece) == _PIECE
        self._text, self._at = "".join(pieces), 0
