"""Assigns table rows by number: either the id itself, or its hash."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
from farmhash import Fingerprint64
from numpy.typing import NDArray

from rowwise.encoding.spelling import normalized
from rowwise.families.architecture import UNKNOWN_ROW

Kind = Literal["hash", "integer"]

INTEGER = r"^0*[0-9]{1,18}$"


def hashed(id_: str, size: int) -> int:
    """Return an id's bucket, the same one that `tf.strings.to_hash_bucket_fast` gives."""
    return Fingerprint64(id_.encode(errors="surrogatepass")) % size


def out_of_range(id_: str, size: int) -> str:
    """Return the message for an id that does not fit a table of integer ids."""
    return (
        f"{id_!r} is not a whole number from 0 to {size - 1}. Raise the table's vocabulary_size, "
        "or set its ids to 'vocabulary' or 'hash'."
    )


@dataclass(frozen=True, eq=False)
class Numbering:
    """The known ids of a table whose ids are integers, or are hashed into buckets.

    Number n has row n + 1 if the training rows had it. Otherwise that row is untrained noise, so
    the id gets the unknown row.
    """

    kind: Kind
    seen: NDArray[np.uint8]
    """For each number, whether the training rows had it."""

    def __len__(self) -> int:
        return int(np.count_nonzero(self.seen))

    @property
    def rows(self) -> int:
        """The table's row count, including the unknown row."""
        return len(self.seen) + 1

    def row(self, id_: str) -> int:
        """Return an id's row. An integer id outside the table raises `ValueError`."""
        id_, size = normalized(id_), len(self.seen)
        if self.kind == "hash":
            number = hashed(id_, size)
        elif not re.match(INTEGER, id_) or (number := int(id_)) >= size:
            raise ValueError(out_of_range(id_, size))
        return number + 1 if self.seen[number] else UNKNOWN_ROW
