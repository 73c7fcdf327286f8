"""Opens the destination of a command's result."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from rowwise_app.client.files import atomic_write
from rowwise_tasks.errors import Refusal


@contextmanager
def writing(path: Path | None) -> Iterator[BinaryIO]:
    """Open `path` for an atomic write, or standard output if it is None."""
    try:
        if path is None:
            with os.fdopen(sys.stdout.fileno(), "wb", closefd=False) as file:
                yield file
        else:
            with atomic_write(path) as file:
                yield file
    except BrokenPipeError:
        sys.exit(141)  # As a shell reports it. Whoever reads the output has seen enough.
    except OSError as error:
        raise Refusal(f"Cannot write {path or 'the output'}: {error.strerror}.") from None
