"""Refuse training targets that are raw underwater frames, which would teach the network a cast."""

from collections.abc import Iterable
from pathlib import Path
from statistics import median

from cmnet_ros.color.cast import ColorCast, is_blank, measure_cast
from cmnet_ros.common.arrays import Pixels
from cmnet_ros.errors import InputError
from cmnet_ros.training.pairs import ImagePair

# docs/training.md lists the image sets on which these thresholds were calibrated.
_MAX_CAST_FRACTION = 0.4
_MIN_RED_LOSS = 0.4
_MIN_RED_LOSS_SEVERITY = 0.05
_MIN_HAZE_SEVERITY = 0.35
_MAX_HAZE_CONTRAST = 0.2


def check_training_targets(directory: Path, pairs: list[ImagePair], simulate_water: bool) -> None:
    """Raise InputError if the clear images are raw frames, or the images of the pairs are swapped.

    References of real pairs may keep some cast, so they are refused only if the raw images lack it.
    """
    casts = _find_water_casts(pair.reference for pair in pairs)
    max_count = _MAX_CAST_FRACTION * len(pairs)
    if len(casts) <= max_count:
        return
    if simulate_water:
        target_name = 'clear images'
        hint = 'pass photographs taken in air, or put these in raw/ and their references in ref/'
    elif len(_find_water_casts(pair.raw for pair in pairs)) <= max_count:
        target_name = 'references'
        hint = 'check whether the raw and reference directories are swapped'
    else:
        return
    raise InputError(
        f'{directory}: expected {target_name}, but {len(casts):,} of {len(pairs):,} have the color '
        f'cast of raw underwater frames (median severity '
        f'{median(cast.severity for cast in casts):.2f}), and at most {_MAX_CAST_FRACTION:.0%} '
        f'may. The network would learn to keep that cast; {hint}'
    )


def _find_water_casts(images: Iterable[Pixels]) -> list[ColorCast]:
    return list(filter(_is_water_cast, map(measure_cast, images)))


def _is_water_cast(cast: ColorCast) -> bool:
    """Detect absorbed red or tinted haze. Severity alone is also high for warm scenes in air."""
    lacks_red = cast.red_loss > _MIN_RED_LOSS and cast.severity > _MIN_RED_LOSS_SEVERITY
    is_hazy = cast.contrast < _MAX_HAZE_CONTRAST and cast.severity > _MIN_HAZE_SEVERITY
    return (lacks_red or is_hazy) and not is_blank(cast)
