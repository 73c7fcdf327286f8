"""Parses a long JSON text one value at a time, so that its size does not decide the memory used."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

MAX_CHARACTERS = 8 << 20
MAX_ITEMS = 500_000
"""The limits of one value. Python needs up to 130 bytes for an item as small as `[]`."""
_PIECE = 1 << 17
_MARGIN = 16
"""A value that ends, or fails, this near to the end of what was read may go on after it."""
_SPACE = re.compile(r"[ \t\r\n]*")


class BadJson(ValueError):
    """The message completes a sentence that begins with "it"."""


def count_items(text: str) -> int:
    """At least as many as a JSON text has. Brackets and commas within strings count too."""
    return sum(map(text.count, ",[{"))


class JsonText:
    def __init__(self, file: TextIO, decoder: json.JSONDecoder, line: int = 1) -> None:
        self._file, self._decode = file, decoder.raw_decode
        self._text, self._at, self._has_more = "", 0, True
        self.line = line
        """Of the next character."""

    def peek(self) -> str:
        """The next character that is no space, or nothing at the end."""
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
        """Pass over this character, if it comes next."""
        is_next = self.peek() == mark
        self._at += is_next
        return is_next

    def value(self) -> tuple[Any, str]:
        """The next value, and its text."""
        self.peek()
        while True:
            try:
                found, end = self._decode(self._text, self._at)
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
                    return found, text
                del found
            self._read_more()

    def members(self, closing: str) -> Iterator[None]:
        """Stop before each member of a list or object that is open, for the caller to read it."""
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
        """Double what is left, which is all one value, within that value's limits."""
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
