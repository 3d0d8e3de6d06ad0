"""Turns an image into other views, and fills in its hidden pixels, with a model that generates views."""

from gaitfast.generation.completion import Completion, complete, completion_errors
from gaitfast.generation.rotation import Rotation, rotate, rotation_errors

__all__ = ["Completion", "Rotation", "complete", "completion_errors", "rotate", "rotation_errors"]
