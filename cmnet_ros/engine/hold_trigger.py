"""Decide from which frame `hold` takes its color mapping, if the stream has none yet."""

import math
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from cmnet_ros.color.sampling import DARK_LEVEL, LIT_LEVEL, sample_colors
from cmnet_ros.color.yuv import Yuv420Image
from cmnet_ros.common.arrays import Floats, Pixels

_CLIPPED_LEVEL = 250 / 255
_MAX_OVEREXPOSED_FRACTION = 0.25
# A lamp may light only a small part of the frame.
_MIN_LIT_FRACTION = 0.1
# A smaller mean absolute deviation indicates a synthetic fill, such as a decoder's green frame.
# Unlike the standard deviation, it tolerates a few samples on the antialiased edges of text.
_MIN_CONTRAST = 1.2 / 255
# Allows for the chroma noise of mono video that was encoded as color.
_MAX_MONO_CHANNEL_SPREAD = 3.5 / 255

# Sun, shade and sky vary between red and blue, with green near their mean. Water absorbs red, which
# leaves an excess of green, or in blue water a larger deficit of red than the sky has.
_MIN_GREEN_EXCESS_RATIO = 1.05
_MAX_BLUE_WATER_RED_RATIO = 0.65
_MIN_UNDERWATER_FRACTION = 0.55

# The mean color must stay within `_MAX_RELATIVE_CHANGE` for this long, which a fade does not.
_SETTLING_TIME_S = 0.5
_MAX_RELATIVE_CHANGE = 0.05
# Caustics or fast motion may keep the mean color from ever settling.
_SETTLING_TIMEOUT_S = 5.0


class HoldAction(Enum):
    """How a stream that waits for a mapping processes a frame."""

    ADAPT = auto()
    """Discard any provisional mapping, and enhance as without `hold`."""
    PROVISIONAL = auto()
    """Apply the provisional mapping, or take one from this frame."""
    COMMIT = auto()
    """As `PROVISIONAL`, and keep the mapping."""


@dataclass
class _SettlingWindow:
    mean_color: Floats
    duration_s: float = 0.0


class HoldTrigger:
    """Waits until usable underwater frames have a stable exposure.

    The first usable frame gives a provisional mapping, so that a stable scene has a single mapping
    from that frame on.
    """

    def __init__(self) -> None:
        self._window: _SettlingWindow | None = None
        self._usable_duration_s = 0.0
        self._has_failed_to_settle = False

    def update(self, rgb: Pixels | Yuv420Image, elapsed_s: float) -> HoldAction:
        """Return the action for a frame that follows the previous one by `elapsed_s`."""
        colors = sample_colors(rgb)
        if not (_is_well_exposed(colors) and _may_be_underwater(colors)):
            self._has_failed_to_settle |= self._window is not None
            self._window = None
            self._usable_duration_s = 0.0
            return HoldAction.ADAPT
        mean_color = colors.mean(axis=1)
        if window := self._window:
            self._usable_duration_s += elapsed_s
            # At a low frame rate, consecutive frames show different parts of the scene.
            max_change = _MAX_RELATIVE_CHANGE * max(math.sqrt(elapsed_s / _SETTLING_TIME_S), 1)
            if np.abs(mean_color - window.mean_color).max() <= max_change * mean_color.max():
                window.duration_s += elapsed_s
            else:
                self._has_failed_to_settle = True
                window = None
        self._window = window or _SettlingWindow(mean_color)
        if (
            self._window.duration_s >= _SETTLING_TIME_S
            or self._usable_duration_s > _SETTLING_TIMEOUT_S
        ):
            return HoldAction.COMMIT
        return HoldAction.ADAPT if self._has_failed_to_settle else HoldAction.PROVISIONAL


def _is_well_exposed(colors: Floats) -> bool:
    # The median channel, because under water red stays low when green and blue clip.
    is_overexposed = np.median(colors, axis=0) >= _CLIPPED_LEVEL
    return bool(
        is_overexposed.mean() <= _MAX_OVEREXPOSED_FRACTION
        and (colors.max(axis=0) >= LIT_LEVEL).mean() >= _MIN_LIT_FRACTION
        and np.abs(colors - colors.mean(axis=1, keepdims=True)).mean(axis=1).max() >= _MIN_CONTRAST
    )


def _may_be_underwater(colors: Floats) -> bool:
    """Return whether most pixels have the color of water, or the frame is mono and cannot tell."""
    colors = colors[:, (colors.max(axis=0) > DARK_LEVEL) & (colors.min(axis=0) < _CLIPPED_LEVEL)]
    if not colors.size:
        return False
    if np.percentile(np.ptp(colors, axis=0), 95) <= _MAX_MONO_CHANNEL_SPREAD:
        return True
    red, green, blue = colors
    has_green_excess = (red < green) & (green > _MIN_GREEN_EXCESS_RATIO * (red + blue) / 2)
    is_underwater = has_green_excess | (red < _MAX_BLUE_WATER_RED_RATIO * green)
    return bool(is_underwater.mean() >= _MIN_UNDERWATER_FRACTION)
