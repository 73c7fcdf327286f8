"""A fault in a user's input: where it lies, and what is wrong."""

from typing import NamedTuple, Self

MOST_FAULTS = 100
"""The most faults that one error lists."""


class Fault(NamedTuple):
    """One thing that is wrong with some settings, a spec or a request.

    Attributes:
        path: The keys and indices that lead to the value, such as `("rows", 3, "age")`.
        detail: What is wrong and how to fix it, in whole sentences.
    """

    path: tuple[str | int, ...]
    detail: str

    @property
    def pointer(self) -> str:
        """The path as a JSON pointer (RFC 6901)."""
        return "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in self.path)

    def under(self, *path: str | int) -> Self:
        """Return the same fault, with `path` put in front of its own path."""
        return self._replace(path=(*path, *self.path))

    def __str__(self) -> str:
        return f"{self.pointer}: {self.detail}"
