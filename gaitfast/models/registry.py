"""The methods, by name."""

from gaitfast.errors import GaitfastError
from gaitfast.models.gaitnet import GaitNetMethod
from gaitfast.models.method import Method
from gaitfast.models.mvgsr import MvgsrMethod

METHODS: dict[str, Method] = {}


def register(method: Method) -> None:
    """Makes a method known to `train`, and to everything that opens its runs."""
    METHODS[method.name] = method


def find_method(name: str) -> Method:
    if name not in METHODS:
        raise GaitfastError(f"No method '{name}'. Choose from: {', '.join(METHODS)}.")
    return METHODS[name]


register(GaitNetMethod())
register(MvgsrMethod())
