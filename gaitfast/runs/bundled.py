"""The runs that ship with gaitfast. A released one never changes or goes, since galleries depend on it."""

from pathlib import Path

FOLDER = Path(__file__).with_name("pretrained")
PRETRAINED = "pretrained"  # stands for the newest
NAMES = ("pretrained-1",)  # from the oldest


def bundled_folder(name: str) -> Path | None:
    """The folder of the bundled run with this name, if there is one."""
    name = NAMES[-1] if name == PRETRAINED else name
    return FOLDER / name if name in NAMES else None
