"""Makes a light figure on black of a mask or a GEI, in whatever colours it was saved.

The background is the colour that most of the border has.
"""

from functools import cache, reduce

import cv2
import numpy as np

from gaitfast.imaging.skips import UnusableFrame

NOISE = 3  # levels by which compression moves a flat area
MIN_WHITE = 247  # of most of a figure that needs no stretching
MIN_CONTRAST = 16  # between a mask's two colours, unless both are exact
RINGING_REACH = 16  # pixels from an edge in which JPEG leaves more noise than that
MAX_SPECKS = 0.001  # of a blank frame's pixels, that are noisier still
MAX_RINGING = 0.25  # of the contrast
MAX_UNEVENNESS = 0.1  # likewise
MIN_FLAT = 0.95  # of the background and of the figure, away from the outline
OUTLINE = 0.02  # of the figure's height, to either side
MAX_STRAY = 16  # opaque pixels that are no figure
MIN_RECTANGLE = 0.9  # of its box that an opaque area fills, if it is a picture's frame and no figure
BODY_REACH = 0.2  # of a GEI's height, to either side of its middle
HUE_WEIGHT = 0.0005  # beside a weight of 1 for brightness
_PLACES = np.array([2**16, 2**8, 1], np.int32)  # that make one number of a colour
_LUMA = np.array([0.299, 0.587, 0.114])

COLOUR_MAPPED = "a GEI in colours, as from a colour map (save it in grey)"
GREY_BACKGROUND = "a GEI whose background isn't black, white or transparent"


def mask_from(colours: np.ndarray, alpha: np.ndarray | None = None) -> np.ndarray:
    """The one channel that shows the figure, as uint8 `[H, W]`. Grey images keep their levels."""
    if alpha is not None:
        return _mask_from_transparent(colours, alpha)
    if colours.ndim == 3 and not is_on_black(colours) and _tint(colours).max() > MIN_CONTRAST:
        mask = two_colour_mask(colours)
        return brightest(colours) if mask is None else mask
    return brightest(colours)


def light_on_black(mask: np.ndarray) -> np.ndarray:
    """A grey mask of any two levels as 0 to 255. Any other image is returned as it is."""
    is_white = 2 * np.count_nonzero(mask >= MIN_WHITE) >= np.count_nonzero(mask > mask.max() // 2)
    if is_white and is_on_black(mask):
        return mask
    stretched = two_colour_mask(mask)
    return mask if stretched is None else stretched


def is_on_black(image: np.ndarray) -> bool:
    return not _background(image).any()


def two_colour_mask(image: np.ndarray) -> np.ndarray | None:
    """How far each pixel lies from the background's colour toward the figure's. None for a photograph.

    A mask is flat in both colours. Only near its outline is it soft, or noisy from compression.
    """
    background = _background(image)
    distance = _distance(image, background)
    peak = int(distance.max())
    if peak and is_one_colour(distance, peak):
        return (distance > 0) * np.uint8(255)
    if peak < MIN_CONTRAST:  # a blank frame, or a dim photograph
        return np.zeros_like(distance) if (distance > NOISE).mean() <= MAX_SPECKS else None
    if image.ndim == 3 and is_on_black(distance) and (levels := _unmapped(image, background)) is not None:
        return levels
    figure = _middle(image[distance > peak / 4])
    if not (contrast := np.abs(figure.astype(int) - background).max()):
        return None
    share = _share(image, background, figure)
    solid = (share > 0.5).view(np.uint8)
    edge = max(2, round(OUTLINE * cv2.boundingRect(solid)[3]))
    outside, far = (_grown(solid, reach) == 0 for reach in (edge, edge + RINGING_REACH))
    inside = _grown(1 - solid, edge) == 0
    ideal = np.where(solid, _grey(figure[None, None]), _grey(background[None, None]))
    # Ringing averages out, and clothes don't.
    is_even = np.abs(cv2.blur(_grey(image) - ideal, (3, 3))) <= MAX_UNEVENNESS * contrast
    are_flat = (
        distance[far] <= NOISE,
        (is_even & (distance < contrast / 2))[outside & ~far],
        (is_even & (_distance(image, figure) < contrast / 2))[inside],
    )
    if any(np.count_nonzero(is_flat) < MIN_FLAT * is_flat.size for is_flat in are_flat):
        return None
    noise = min(share[outside].max(initial=0), MAX_RINGING)
    return np.rint(255 * ((share - noise) / (1 - 2 * noise)).clip(0, 1)).astype(np.uint8)


def gei_from(colours: np.ndarray, alpha: np.ndarray | None, hidden: np.ndarray | None = None) -> np.ndarray:
    """A GEI's greys, light on black, as uint8 `[H, W]`. `hidden` pixels have no say in how it is read."""
    known = np.ones(colours.shape[:2], bool) if hidden is None else ~hidden
    clear = np.zeros_like(known)
    if alpha is not None and MAX_STRAY < np.count_nonzero(alpha[known]) < MIN_RECTANGLE * known.sum():
        if np.ptp(colours[known & (alpha > 0)], axis=0).max() <= NOISE:
            return alpha  # one ink, whose opacity holds the greys
        clear = known & (alpha == 0)
    shown = known & ~clear
    if colours.ndim == 3 and np.count_nonzero(_tint(colours)[shown] > 2 * NOISE) > 0.01 * shown.sum():
        raise UnusableFrame(COLOUR_MAPPED)
    greys = brightest(colours)
    # A GEI fades toward its background, so its outermost pixels show which way round it is.
    rim = shown & _rim(~clear)
    if hidden is not None and rim.sum() < len(rim):  # with most of them hidden, those beside the body do
        rim = shown & (np.abs(np.arange(rim.shape[1]) - rim.shape[1] / 2) > BODY_REACH * len(rim))
    if rim.any() and np.median(greys[rim]) > 127:
        greys = ~greys
    if rim.any() and not clear.any() and np.quantile(greys[rim], 0.25) > NOISE:
        raise UnusableFrame(GREY_BACKGROUND)
    return greys * ~clear


def brightest(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 2 else reduce(cv2.max, cv2.split(image))


def is_one_colour(mask: np.ndarray, peak: int) -> bool:
    return np.count_nonzero(mask) == np.count_nonzero(mask == peak)


def border_of(image: np.ndarray) -> np.ndarray:
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def _mask_from_transparent(colours: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """The alpha channel, unless it holds only stray values, or a margin around a mask in the colours."""
    opaque = (alpha > alpha.max() // 2).view(np.uint8)
    count, (x, y, width, height) = cv2.countNonZero(opaque), cv2.boundingRect(opaque)
    if MAX_STRAY < count < MIN_RECTANGLE * width * height:
        return brightest(colours) if _is_soft_mask(brightest(colours), alpha) else alpha
    if MAX_STRAY < count < MIN_RECTANGLE * alpha.size:
        inner = two_colour_mask(colours[y : y + height, x : x + width])
        if inner is None or not inner.any():
            return alpha
        return np.pad(inner, ((y, len(alpha) - y - height), (x, alpha.shape[1] - x - width)))
    mask = mask_from(colours)
    return alpha if MAX_STRAY < count < alpha.size - MAX_STRAY and not np.ptp(mask) else mask


def _is_soft_mask(greys: np.ndarray, alpha: np.ndarray) -> bool:
    """Whether a light figure fades into a black that was made transparent. Its alpha has lost the edge."""
    lit = greys > 0
    is_keyed = np.array_equal(alpha, lit * np.uint8(255))
    return is_keyed and bool(np.median(greys[_rim(lit)]) <= MIN_CONTRAST and np.median(greys[lit]) > 127)


def _unmapped(image: np.ndarray, background: np.ndarray) -> np.ndarray | None:
    """The levels that one of matplotlib's colour maps turns into exactly these colours, if any does."""
    for table in _colour_maps():
        if np.array_equal(table[0], background):
            codes, pixels = table @ _PLACES, image @ _PLACES
            order = np.argsort(codes, kind="stable").astype(np.uint8)
            levels = order[np.searchsorted(codes[order], pixels).clip(max=255)]
            if np.array_equal(codes[levels], pixels):
                return levels
    return None


@cache
def _colour_maps() -> list[np.ndarray]:
    from matplotlib import colormaps

    return [colormaps[name](np.linspace(0, 1, 256), bytes=True)[:, :3] for name in colormaps]


def _rim(region: np.ndarray) -> np.ndarray:
    """The outermost pixels of a region, also where it meets the border."""
    return region & (cv2.erode(region.view(np.uint8), np.ones((3, 3)), borderValue=0) == 0)


def _background(image: np.ndarray) -> np.ndarray:
    return _middle(border_of(image))


def _middle(pixels: np.ndarray) -> np.ndarray:
    """The median of each channel, as one of its levels."""
    return np.sort(pixels, 0, kind="stable")[(len(pixels) - 1) // 2]


def _share(image: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """0 at one colour and 1 at the other. Brightness counts most, since compression blurs hues."""
    step = np.atleast_1d(end.astype(float) - start)
    weights = step if image.ndim == 2 else _LUMA * (_LUMA @ step) + HUE_WEIGHT * step
    weights = weights / (weights @ step)
    return cv2.transform(image.astype(np.float32), np.append(weights, -weights @ np.atleast_1d(start))[None])


def _distance(image: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """In the channel that differs most."""
    planes = zip(cv2.split(image), np.atleast_1d(colour), strict=True)
    return reduce(cv2.max, (cv2.absdiff(plane, np.full_like(plane, level)) for plane, level in planes))


def _grey(image: np.ndarray) -> np.ndarray:
    return (image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)).astype(np.float32)


def _tint(colours: np.ndarray) -> np.ndarray:
    """How far each pixel is from grey."""
    return brightest(colours) - reduce(cv2.min, cv2.split(colours))


def _grown(mask: np.ndarray, reach: int) -> np.ndarray:
    return cv2.dilate(mask, np.ones((2 * reach + 1,) * 2, np.uint8))
