"""What preparing leaves out, and why."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Skip:
    """A frame, walk, folder or file that is not in the store."""

    kind: str
    where: str
    cause: str


class UnusableFrame(Exception):
    """One frame can't be used. The message is the cause, worded alike for all such frames."""
