"""The ids that a table knows, and the row of each."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rowwise.families.architecture import UNKNOWN_ROW


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A table's ids as UTF-8, sorted by their bytes and concatenated.

    They take the rows after the unknown row, in order.

    Two arrays hold millions of ids in a fraction of the memory of a dict.
    """

    text: NDArray[np.uint8]
    offsets: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> bytes:
        return self.text[self.offsets[index] : self.offsets[index + 1]].tobytes()

    @property
    def rows(self) -> int:
        """The table's row count, including the unknown row."""
        return len(self) + 1

    def row(self, id_: str) -> int:
        """Return an id's row, or the unknown row."""
        wanted = id_.encode(errors="surrogatepass")
        index = bisect_left(self, wanted)
        return index + 1 if index < len(self) and self[index] == wanted else UNKNOWN_ROW
