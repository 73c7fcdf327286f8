"""The callback by which data preparation reports progress. It may raise to stop the work."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Takes the name of a stage, and the share of it that is done."""


def no_progress(stage: str, share: float) -> None:
    """Ignore a report of progress."""
    pass
