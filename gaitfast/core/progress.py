"""How long jobs report: `progress(stage, done, total)`. A total that isn't known yet is None.

A stage's name may be followed by a colon and a remark, which changes as the stage goes on.
"""

from collections.abc import Callable

Progress = Callable[[str, int, int | None], None]


def silent(stage: str, done: int, total: int | None) -> None:
    """Reports nothing."""
