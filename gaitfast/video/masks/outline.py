"""Turns a patch that differs from the background into a person's soft mask, without shadow or noise.

Grey clothes look like shadow, and clothes of the background's colour like noise. So such pixels go only
where a body has no use for them. Lengths are shares of the person's height. Masks hold 0 or 255.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np

from gaitfast.video.masks.masker import find_blobs
from gaitfast.video.masks.pixels import above, contrast, square

DETAIL = 100  # pixels of height that are enough for a crop of 64
MAX_EDGE_CONTRAST = 160  # beside anything starker, a face of little contrast would count as blur
NOISE, SOFT_SHADOW = 0.19, 0.33  # of the figure's contrast, below which a pixel may be one
MIN_SHADE = 0.35  # of the light that a shadow leaves
SHADE_SPREAD = 18  # of 255, within one shadow
NECK, HIPS, SHINS, ANKLES = 0.16, 0.55, 0.75, 0.93  # from the top
HEAD_WIDTH, MIN_TRUNK, MIN_LIMB = 0.13, 0.11, 0.045  # widths
REACH = 0.36  # of a foot, from the body's axis
MAX_SPECK = 0.055  # a side
MIN_POOL = 0.25  # the width of a shadow; legs together have less
WHOLE_FILL = (0.085, 0.34)  # area over height squared; a body without its legs has more
SLENDER_FILL = 0.21  # at most, where the patch has room for legs below

_BLACK_BORDER: dict[str, Any] = {"borderType": cv2.BORDER_CONSTANT, "borderValue": 0}
_SHARPEN = np.clip(2 * np.arange(256) - 128, 0, 255).astype(np.uint8)


def soft_mask(pixels: np.ndarray, backdrop: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """uint8 `[H, W]` from a window of the frame, that of the background, and where they differ."""
    height, width = changed.shape
    if (step := height // DETAIL) < 2:
        return _soft_mask(pixels, backdrop, changed)
    size = max(1, width // step), height // step
    pixels, backdrop, changed = (cv2.resize(image, size) for image in (pixels, backdrop, changed))
    mask = _soft_mask(pixels, backdrop, above(changed, 127))
    return cv2.resize(mask, (width, height))


def _soft_mask(pixels: np.ndarray, backdrop: np.ndarray, changed: np.ndarray) -> np.ndarray:
    difference = cv2.min(contrast(pixels, backdrop), MAX_EDGE_CONTRAST)
    shade, is_shaded = _shade(pixels, backdrop)
    peak = cv2.minMaxLoc(difference, changed)[1]
    is_noise, is_soft = (~above(difference, share * peak) for share in (NOISE, SOFT_SHADOW))
    faint = changed & (is_noise | is_soft & is_shaded)
    stark = _without_shadow(_opened(changed ^ faint), is_shaded, shade)
    body = changed & cv2.dilate(stark | _missing_parts(stark, faint), square(3))
    # A blurred edge lies where the contrast is half of that just inside, however stark that is.
    share = cv2.divide(difference, cv2.dilate(difference, square(5)), scale=255)
    inside = cv2.erode(body, square(5), **_BLACK_BORDER)
    return _tidied(cv2.max(cv2.LUT(share, _SHARPEN) & body, inside))


class _Stance(NamedTuple):
    """Where a figure stands in its window."""

    top: int
    height: int
    axis: float

    @classmethod
    def of(cls, figure: np.ndarray) -> "_Stance":
        _, top, _, height = cv2.boundingRect(figure)
        upper = cv2.moments(figure[top : top + height // 2 + 1], True)
        return cls(top, height, upper["m10"] / max(upper["m00"], 1))

    def row(self, depth: float) -> int:
        return max(self.top + round(depth * self.height), 0)

    def columns(self, reach: float) -> slice:
        return slice(
            max(round(self.axis - reach * self.height), 0), round(self.axis + reach * self.height) + 1
        )

    def beyond_reach(self, like: np.ndarray) -> np.ndarray:
        beyond = np.full_like(like, 255)
        beyond[self.top : self.row(1), self.columns(REACH)] = 0
        return beyond

    def beside(self, figure: np.ndarray) -> np.ndarray:
        """The rows in which the figure is already as wide as a body, except for the inside of its trunk."""
        widths: np.ndarray = cv2.reduce(figure, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32F)[:, 0]
        widths[self.row(NECK) : self.row(HIPS)] *= MIN_LIMB / MIN_TRUNK
        beside = np.zeros_like(figure)
        beside[widths >= 255 * MIN_LIMB * self.height] = 255
        hips, line = self.row(HIPS), np.ones((1, round(2 * MIN_TRUNK * self.height) | 1), np.uint8)
        trunk: np.ndarray = cv2.morphologyEx(figure, cv2.MORPH_CLOSE, line, **_BLACK_BORDER)
        beside[:hips] &= ~trunk[:hips]
        return beside


def _shade(pixels: np.ndarray, backdrop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's share of the background's brightness, and where it is the same colour but darker."""
    grey, lit = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (pixels, backdrop))
    shade = cv2.divide(grey, lit, scale=255)
    tint = contrast(pixels, cv2.multiply(backdrop, cv2.merge([shade] * 3), scale=1 / 255))
    is_untinted: np.ndarray = cv2.compare(tint, cv2.convertScaleAbs(grey, alpha=0.09, beta=4), cv2.CMP_LE)
    return shade, is_untinted & cv2.inRange(shade, round(255 * MIN_SHADE), 254)


def _without_shadow(figure: np.ndarray, is_shaded: np.ndarray, shade: np.ndarray) -> np.ndarray:
    shaded = _opened(figure & is_shaded)
    _, top, _, height = cv2.boundingRect(figure)
    if cv2.countNonZero(shaded[top + round(SHINS * height) :]) <= 0.006 * height**2:  # none on the ground
        return figure
    sure = _opened(figure ^ shaded)
    is_whole = _is_whole(sure)
    stance = _Stance.of(sure if is_whole else figure)
    beside, spare = stance.beside(sure), stance.beyond_reach(figure)
    if is_whole:
        spare[_head_above(sure, stance)] = 0
        spare[stance.row(ANKLES) :] |= beside[stance.row(ANKLES) :]
    # What is too far out or too wide to be a leg shows how dark the shadow is.
    line = np.ones((1, round(MIN_POOL * stance.height) | 1), np.uint8)
    pools = cv2.morphologyEx(shaded, cv2.MORPH_OPEN, line, **_BLACK_BORDER)
    pools[: stance.row(SHINS)] = 0
    seeds = shaded & (spare | pools)
    if cv2.countNonZero(seeds) >= 0.003 * stance.height**2:
        level = float(np.sort(shade[seeds > 0])[cv2.countNonZero(seeds) // 3])
        beside[max(cv2.boundingRect(seeds)[1] - 2, stance.row(SHINS)) :] = 255
        alike = shaded & beside & cv2.inRange(shade, level - SHADE_SPREAD, level + SHADE_SPREAD)
        rim = cv2.bitwise_and(cv2.dilate(alike, square(5)), above(shade, level))
        spare |= alike | rim
    return _opened(figure & ~(is_shaded & spare))


def _missing_parts(stark: np.ndarray, faint: np.ndarray) -> np.ndarray:
    """Those of the faint pixels that complete the figure."""
    if _only_rounds_off(stark, faint):
        return _opened(faint)
    is_whole = _is_whole(stark)
    if not is_whole and _are_several(stark):
        return np.zeros_like(faint)
    stance = _Stance.of(stark if is_whole else stark | faint)
    spare = stance.beyond_reach(faint) | stance.beside(stark)
    if is_whole:
        spare[_head_above(stark, stance)] = 0
    return _opened(faint & ~spare)


def _only_rounds_off(stark: np.ndarray, faint: np.ndarray) -> bool:
    """Whether the faint pixels leave the figure as tall and as slender as a walker, as no halo does."""
    both = stark | _opened(faint)
    _, _, width, height = cv2.boundingRect(both)
    return (
        cv2.boundingRect(stark)[3] >= 0.97 * height
        and width <= 2 * REACH * height
        and cv2.countNonZero(both) <= SLENDER_FILL * height**2
    )


def _head_above(figure: np.ndarray, stance: _Stance) -> tuple[slice, slice]:
    """Where the head is, if the figure starts with its shoulders; or else an empty window."""
    crown = figure[stance.top : stance.row(0.06) + 1]
    is_headless = cv2.countNonZero(crown) > HEAD_WIDTH * stance.height * len(crown)
    return slice(stance.row(-NECK - 0.04), stance.row(0.03) if is_headless else 0), stance.columns(NECK)


def _is_whole(figure: np.ndarray) -> bool:
    """Whether this is one person, down to the feet."""
    _, top, _, height = cv2.boundingRect(figure)
    if height < 0.4 * len(figure):
        return False
    most = WHOLE_FILL[1] if height > 0.7 * len(figure) else SLENDER_FILL
    if not WHOLE_FILL[0] < cv2.countNonZero(figure) / height**2 < most:
        return False
    widths = cv2.reduce(figure[top : top + height], 1, cv2.REDUCE_SUM, dtype=cv2.CV_32F)
    return bool(np.count_nonzero(widths >= 255 * 0.035 * height) > 0.85 * height)


def _are_several(figures: np.ndarray) -> bool:
    upright = [blob for blob in find_blobs(figures) if blob.height > max(len(figures) / 4, blob.x2 - blob.x1)]
    return sum(WHOLE_FILL[0] < blob.area / blob.height**2 < WHOLE_FILL[1] for blob in upright) > 1


def _opened(mask: np.ndarray) -> np.ndarray:
    return cv2.morphologyEx(mask, cv2.MORPH_OPEN, square(3))


def _tidied(mask: np.ndarray) -> np.ndarray:
    """Wipes specks, and closes the holes in a trunk of the background's colour. Gaps beside limbs stay."""
    solid = above(mask, 127)
    contours, hierarchy = cv2.findContours(solid, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    if len(contours) < 2:
        return mask
    stance = _Stance.of(solid)
    spine = stance.columns(0.04)
    for contour, (*_, parent) in zip(contours, hierarchy[0].tolist(), strict=True):
        x, y, width, height = cv2.boundingRect(contour)
        if parent < 0 and width * height < (MAX_SPECK * stance.height) ** 2:
            mask[y : y + height, x : x + width] = 0
        elif parent >= 0 and y + height / 2 < stance.row(HIPS) and x < spine.stop and spine.start < x + width:
            cv2.drawContours(mask, [contour], 0, 255, cv2.FILLED)
    return mask
