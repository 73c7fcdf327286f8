"""A lock that two threads hold in turn."""

import threading


class FairLock:
    """A lock that a waiting thread gets next, however soon its holder asks for it again.

    With a plain lock, a training loop would keep a checkpoint's writer waiting for ever.
    """

    def __init__(self) -> None:
        self._in_use, self._next_in_line = threading.Lock(), threading.Lock()

    def __enter__(self) -> None:
        with self._next_in_line:
            self._in_use.acquire()

    def __exit__(self, *_: object) -> None:
        self._in_use.release()
