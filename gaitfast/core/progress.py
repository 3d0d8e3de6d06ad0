"""How long jobs report: `progress(stage, done, total)`. A total that isn't known yet is None."""

from collections.abc import Callable

Progress = Callable[[str, int, int | None], None]


def silent(stage: str, done: int, total: int | None) -> None:
    """Reports nothing."""
