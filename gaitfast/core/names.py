"""The names of users' files: their order, their spelling, and which of them are litter."""

import re
import unicodedata

_LITTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_NUMBER = re.compile(r"(\d{1,30})")


def is_litter(name: str) -> bool:
    """Whether an operating system, and not the user, put this file or folder there."""
    return name.startswith(".") or name.lower() in _LITTER


def printable(path: str) -> str:
    """One spelling of a name from any system, on one line and safe in a terminal.

    Control characters and bytes that aren't UTF-8 become escapes such as \\xeb.
    """
    text = unicodedata.normalize(
        "NFC", path.encode(errors="surrogateescape").decode(errors="backslashreplace")
    )
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def natural_key(name: str) -> list[str | int]:
    """Sorts 2.png before 10.png."""
    pieces: list = _NUMBER.split(name.lower())
    pieces[1::2] = map(int, pieces[1::2])
    return pieces


def pair_frames(masks: list[str], frames: list[str]) -> dict[str, str]:
    """Each mask's frame: the one of the same number or, where numbers repeat, of the same name."""
    for key in (_number_or_stem, _stem):
        keyed_masks, keyed_frames = ({key(name): name for name in sorted(names)} for names in (masks, frames))
        if len(keyed_masks) == len(masks) and len(keyed_frames) == len(frames):
            break
    return {mask: keyed_frames[shared] for shared, mask in keyed_masks.items() if shared in keyed_frames}


def _stem(name: str) -> str:
    return name.rpartition(".")[0].lower()


def _number_or_stem(name: str) -> str:
    numbers = _NUMBER.findall(_stem(name))
    return str(int(numbers[-1])) if numbers else _stem(name)
