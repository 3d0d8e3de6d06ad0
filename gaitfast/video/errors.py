"""Why a video can't be used."""

from gaitfast.core.names import printable
from gaitfast.errors import GaitfastError


class UnusableVideo(GaitfastError):
    """`cause` is worded alike for all such videos. `detail` has the particulars and the cure."""

    def __init__(self, cause: str, detail: str = "", source: object = None) -> None:
        super().__init__(cause, detail, source)
        self.cause, self.detail, self.source = cause, detail, source

    def __str__(self) -> str:
        name = printable(str(self.source or "the video"))
        return f"Can't use {name}: {self.cause}. {self.detail}".rstrip()
