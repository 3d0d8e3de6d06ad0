"""Renders synthetic walkers into video files."""

from dataclasses import dataclass, field
from fractions import Fraction
from itertools import chain

import cv2
import numpy as np

from gaitfast.synthetic.drawing import render_walk
from gaitfast.synthetic.people import Outfit, Walker


@dataclass
class Walk:
    """A straight walk. Places are those of the feet; they and heights are shares of the frame's sides."""

    walker: Walker
    outfit: Outfit
    view: float = 90  # 90 faces left, 270 right and 0 the camera
    start: tuple[float, float] = (0.85, 0.85)
    end: tuple[float, float] = (0.15, 0.85)
    heights: tuple[float, float] = (0.55, 0.55)
    pause: tuple[float, float] = (0, 0)  # stands still between these seconds
    phase: float = 0.0  # seconds into the gait at the first frame
    shadow: float = 0.0  # the share of the light that it takes from the ground
    masks: list = field(default_factory=list, repr=False)  # `pictures` fills it with the true masks, if asked

    @classmethod
    def of(cls, person, clothes=0, **route):
        """The walker with this number, in the outfit with that one."""
        outfit = Outfit.random(np.random.default_rng([1, person, clothes]))
        return cls(Walker.random(np.random.default_rng([0, person])), outfit, **route)

    def layers(self, times, size):
        """For each moment: the figure on black, its mask, and its feet."""
        clock = times - np.clip(times, *self.pause) + self.pause[0]
        done = (clock / max(clock[-1], 1e-9))[:, None]
        feet = ((1 - done) * self.start + done * np.array(self.end)) * size
        height = np.interp(done[:, 0], (0, 1), self.heights) * size[1]
        black = np.zeros((size[1], size[0], 3), np.uint8)
        route = {"times": clock + self.phase, "background": black, "feet": feet, "height": height}
        for (figure, mask), place in zip(
            render_walk(self.walker, self.outfit, view=self.view, **route), feet, strict=True
        ):
            yield figure, mask, place


def backdrop(size=(320, 240), seed=0):
    """A dim, blotchy wall with some detail, from which every outfit stands out."""
    rng = np.random.default_rng(seed)
    coarse = cv2.resize(rng.uniform(14, 30, (6, 8, 3)), size, interpolation=cv2.INTER_CUBIC)
    fine = cv2.resize(rng.uniform(-9, 9, (30, 40)), size, interpolation=cv2.INTER_NEAREST)
    return (coarse + fine[..., None]).clip(0, 255).astype(np.uint8)


def pictures(walks, times, background, keep_masks=False):
    """Yields an RGB frame for each of `times`. Later walks pass in front of earlier ones."""
    size = background.shape[1::-1]
    layers = [walk.layers(np.asarray(times, float), size) for walk in walks]
    for _, *figures in zip(times, *layers, strict=True):
        frame = background.copy()
        for walk, (_, mask, (_, ground)) in zip(walks, figures, strict=True):
            if walk.shadow:
                slant = np.array([[1, -0.8, 0.8 * ground], [0, 0.2, 0.8 * ground]])
                light = ~cv2.convertScaleAbs(
                    cv2.blur(cv2.warpAffine(mask, slant, size), (3, 3)), alpha=walk.shadow
                )
                frame = cv2.multiply(frame, cv2.merge([light] * 3), scale=1 / 255)
        for walk, (figure, mask, _) in zip(walks, figures, strict=True):
            frame = cv2.add(
                cv2.multiply(frame, cv2.merge([~mask] * 3), scale=1 / 255), np.ascontiguousarray(figure)
            )
            if keep_masks:
                walk.masks.append(mask)
        yield frame


def write_video(path, frames, *, fps=25, times=None, codec="libx264", crf=20, container=None, prepare=None):
    """Encodes RGB frames. `container` holds the muxer's options, and `prepare` gets the stream first."""
    import av

    frames = iter(frames)
    first = next(frames)
    with av.open(str(path), "w", container_options=container) as file:
        options = {"preset": "ultrafast", "crf": str(crf)} if codec == "libx264" else {}
        stream = file.add_stream(codec, fps, options=options)
        stream.codec_context.height, stream.codec_context.width = first.shape[:2]
        stream.codec_context.thread_count = 1
        if codec == "mpeg4":
            stream.codec_context.bit_rate = first.size * 8
        if times is not None:
            stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        if prepare is not None:
            prepare(stream)
        for index, pixels in enumerate(chain([first], frames)):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = index if times is None else round(1000 * times[index])
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def film(path, walks, *, seconds=3.0, fps=25, size=(320, 240), background=None, **encoding):
    """Films with a fixed camera, and returns the path: `film(path, [Walk.of(person=3, clothes=1)])`."""
    background = backdrop(size) if background is None else background
    frames = pictures(walks, np.arange(round(seconds * fps)) / fps, background)
    return write_video(path, frames, fps=fps, **encoding)
