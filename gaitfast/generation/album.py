"""Turns a model's images into pictures, and keeps them in a folder."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor, nn

from gaitfast.core.files import refuse_existing, writing
from gaitfast.core.names import printable
from gaitfast.data import Walk
from gaitfast.imaging.images import encode_png
from gaitfast.models.views import SIDE, ImageSettings

OVERVIEW_FILE = "overview.png"
OVERVIEW_ROWS = 12
GAP, PAPER = 2, 255
LINE = 12  # pixels, of a heading's text
HIDDEN_COLOUR = (230, 90, 40)
LONGEST_LABEL = 16  # characters, so that a file's name fits in 255 bytes


def to_bytes(images: Tensor, settings: ImageSettings) -> Tensor:
    """The model's images as uint8, in the same shape."""
    images = images.cpu().clamp(-1 if settings.faces else 0, 1)
    return ((images + 1) * 127.5 if settings.faces else images * 255).round().byte()


def mark_hidden(pictures: Tensor, visible: Tensor) -> Tensor:
    return torch.where(visible, pictures, torch.tensor(HIDDEN_COLOUR, dtype=torch.uint8)[:, None, None])


def blank_unless(known: Tensor, pictures: Tensor) -> Tensor:
    return torch.where(known > 0, pictures, PAPER)


def side_by_side(columns: Sequence[Tensor]) -> Tensor:
    """Columns of pictures, each uint8 [rows, 1 or 3, 64, 64], as RGB strips [rows, 3, H, W]."""
    framed = [nn.functional.pad(column, [GAP // 2] * 4, value=PAPER) for column in columns]
    return torch.cat([column.expand(-1, 3, -1, -1) for column in framed], 3)


def stack_strips(strips: Tensor, headings: Sequence[str]) -> np.ndarray:
    """uint8 [H, W, 3], with a heading of one or two lines above each column."""
    top = np.concatenate([_heading(text) for text in headings], 1)
    return np.concatenate([top, *strips.permute(0, 2, 3, 1).numpy()])


def _heading(text: str) -> np.ndarray:
    image = Image.new("RGB", (SIDE + GAP, 2 * LINE + GAP), (PAPER,) * 3)
    font, lines = ImageFont.load_default(LINE - 1), text.split("\n", 1)
    for row, line in enumerate(lines, 3 - len(lines)):
        line = printable(line)[:SIDE]
        while font.getlength(line) > SIDE:
            line = line.removesuffix("..")[:-1] + ".."
        ImageDraw.Draw(image).text((image.width / 2, row * LINE - GAP), line, "black", font, anchor="ms")
    return np.asarray(image)


def spread(count: int, most: int) -> list[int]:
    """At most so many of `count` positions, evenly apart."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def walk_name(index: int, walk: Walk) -> str:
    """Labels may hold any text, so the index keeps names apart."""
    return "_".join([f"{index:05d}", *map(safe_label, (walk.subject, walk.condition, walk.view))])


def safe_label(label: str) -> str:
    return re.sub(r"[^\w-]", "-", label)[:LONGEST_LABEL]


class Album:
    """A folder of PNGs, with an overview of some of its `count` rows."""

    def __init__(self, folder: Path, count: int) -> None:
        self.folder = folder
        self._shown, self._rows = set(spread(count, OVERVIEW_ROWS)), 0
        self.strips: list[Tensor] = []

    def save(self, name: str, picture: Tensor) -> None:
        """uint8 [1 or 3, H, W]."""
        self.write(f"{name}.png", picture.permute(1, 2, 0).numpy())

    def show(self, columns: Sequence[Tensor]) -> None:
        """Takes the next rows."""
        for strip in side_by_side(columns):
            if self._rows in self._shown:
                self.strips.append(strip.clone())
            self._rows += 1

    def write(self, name: str, pixels: np.ndarray) -> None:
        with writing(self.folder / name), (self.folder / name).open("xb") as file:
            file.write(encode_png(pixels))


@contextmanager
def new_album(folder: Path, count: int, headings: Sequence[str]) -> Iterator[Album]:
    refuse_existing(folder, folder=True)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    album = Album(folder, count)
    yield album
    album.write(OVERVIEW_FILE, stack_strips(torch.stack(album.strips), headings))
