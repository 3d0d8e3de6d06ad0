"""The error that users are meant to read."""

from importlib.util import find_spec


class GaitfastError(Exception):
    """A failure whose message tells the user its cause. Commands print it without a traceback."""


def require(extra: str, *packages: str) -> None:
    """Refuses to go on without the packages of one of gaitfast's extras. It imports none of them."""
    if missing := [package for package in packages if find_spec(package) is None]:
        raise GaitfastError(
            f"This needs {', '.join(missing)}. In gaitfast's checkout, run: pip install '.[{extra}]'"
        )
