"""Fast gait recognition in PyTorch. Importing it is quick: torch loads when a name is first used."""

from pkgutil import extend_path
from typing import TYPE_CHECKING

from gaitfast.core.lazy import lazy_names

if TYPE_CHECKING:
    from gaitfast import ops
    from gaitfast.data import Store, prepare
    from gaitfast.errors import GaitfastError
    from gaitfast.evaluation import compare, embed, evaluate
    from gaitfast.gallery import enroll, identify
    from gaitfast.runs import Run, load
    from gaitfast.training import train

__version__ = "0.2.0"
__all__ = [
    "GaitfastError",
    "Run",
    "Store",
    "compare",
    "embed",
    "enroll",
    "evaluate",
    "identify",
    "load",
    "ops",
    "prepare",
    "train",
]

# Python started in a checkout finds this folder first; the built parts are then in the installed copy.
__path__ = extend_path(__path__, __name__)
__getattr__, __dir__ = lazy_names(__name__)
