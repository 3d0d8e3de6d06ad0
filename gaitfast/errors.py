"""The error that users are meant to read."""


class GaitfastError(Exception):
    """A failure whose message tells the user its cause. Commands print it without a traceback."""
