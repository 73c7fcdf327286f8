"""How preparation tells of its progress, which is also its chance to be stopped."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Takes the stage, and the share of it that is done."""


def unwatched(stage: str, share: float) -> None:
    pass
