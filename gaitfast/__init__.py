"""Fast gait recognition in PyTorch."""

from pkgutil import extend_path

# Python started in a checkout finds this folder first; the built parts are then in the installed copy.
__path__ = extend_path(__path__, __name__)
