"""One step of a stream: the network, scene cut detection and the temporal filter.

The step has no branches and takes its state as input, so it exports as one ONNX graph.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cmnet_ros.engine.backend import RESET_ELAPSED_S
from cmnet_ros.model.cmnet import CMNet, Prediction
from cmnet_ros.model.color_mapping import Condition
from cmnet_ros.model.correction import Correction
from cmnet_ros.model.layers import downsample_by_two, resize_to_thumbnail
from cmnet_ros.model.local_contrast import AMOUNT_COUNT
from cmnet_ros.model.presets import GRID_SIZE

CUT_DETECTION_SIZE = 32

# The search radius in `small_frame` pixels: a pan of up to 1/8 of the frame is not a cut.
_MAX_SHIFT = 4
_HIGH_PASS_WINDOW = 7
# These keep the relative changes small in flat or dark frames, where noise dominates.
_DETAIL_NOISE_FLOOR = 1 / 255
_BRIGHTNESS_NOISE_FLOOR = 4 / 255

# Each pair is (detail, brightness). The cut threshold rises with fast motion or caustics:
# `_MIN_CUT_THRESHOLD + _MEAN_CHANGE_FACTOR * mean_change`.
_MIN_CUT_THRESHOLD = 0.23, 0.045
_MEAN_CHANGE_FACTOR = 1.4, 4.0
_INITIAL_MEAN_CHANGE = 0.12, 0.02
_MEAN_CHANGE_UPDATE_RATE = 0.25

_LEVEL = 1 / 255  # One 8-bit step.
_TIME_CONSTANT_S = 1.0
_AMOUNTS_TIME_CONSTANT_S = 0.3
# Slew rate limits on the output, for the color mapping and for the mean of the maps.
_MAPPING_SLEW_RATE_PER_S = 6 * _LEVEL
_MAPS_SLEW_RATE_PER_S = 3 * _LEVEL
# Lag above this, as after dimming a lamp, raises the limit: visibility outweighs flicker.
_MAX_SLEW_LIMITED_LAG = 50 * _LEVEL
# The filter is bypassed for this many frames after a cut, while lamps and auto exposure settle.
_BYPASS_FRAME_COUNT = 4.0
_MOTION_THRESHOLD = 5 * _LEVEL
_MIN_PIXEL_WEIGHT = 0.02
# Applies to gain and offset separately; their sum bounds the ghosting behind a moving object.
_MAX_LOCAL_LAG = _LEVEL


class CutDetector(nn.Module):
    """Detects a scene cut or a lamp switch: a change far above the running mean change."""

    min_threshold: Tensor
    mean_change_factor: Tensor
    initial_mean_change: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer('min_threshold', torch.tensor(_MIN_CUT_THRESHOLD))
        self.register_buffer('mean_change_factor', torch.tensor(_MEAN_CHANGE_FACTOR))
        self.register_buffer('initial_mean_change', torch.tensor(_INITIAL_MEAN_CHANGE))

    def forward(
        self, current: Tensor, previous: Tensor, mean_change: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return whether there was a cut, and the updated `mean_change`."""
        frame_pair = torch.cat([current, previous])
        change = torch.cat(
            [_measure_detail_change(frame_pair), _measure_brightness_change(frame_pair)]
        )
        threshold = self.min_threshold + self.mean_change_factor * mean_change
        # Clamping the update keeps one cut from raising the threshold enough to hide the next.
        next_mean_change = (
            mean_change + (change.minimum(threshold) - mean_change) * _MEAN_CHANGE_UPDATE_RATE
        )
        return (change - threshold).max() > 0, next_mean_change


def _measure_detail_change(frame_pair: Tensor) -> Tensor:
    """Return the high-pass residual at the best shift: 0 for the same scene, 0.7 for another."""
    gray = frame_pair.mean(1, keepdim=True)
    blurred = F.avg_pool2d(
        gray, _HIGH_PASS_WINDOW, 1, _HIGH_PASS_WINDOW // 2, count_include_pad=False
    )
    current, previous = torch.split(
        (gray - blurred).reshape(-1, CUT_DETECTION_SIZE), CUT_DETECTION_SIZE
    )
    center = current[_MAX_SHIFT:-_MAX_SHIFT, _MAX_SHIFT:-_MAX_SHIFT].flatten()
    # Equivalent to `unfold`, but gathers whole rows, which is much faster in ONNX Runtime.
    windows = torch.arange(2 * _MAX_SHIFT + 1, device=frame_pair.device)
    windows = windows[:, None] + torch.arange(
        CUT_DETECTION_SIZE - 2 * _MAX_SHIFT, device=frame_pair.device
    )
    columns = previous.T.index_select(0, windows.flatten()).reshape(*windows.shape, -1)
    shifted = columns.transpose(1, 2).index_select(1, windows.flatten())
    mismatch = (shifted.reshape(-1, len(center)) - center).abs().mean(1).amin(0, keepdim=True)
    return mismatch / (center.abs().mean() + previous.abs().mean() + _DETAIL_NOISE_FLOOR)


def _measure_brightness_change(frame_pair: Tensor) -> Tensor:
    """Return the largest change of a channel mean, relative to the brightest channel."""
    means = frame_pair.mean((2, 3))
    current, previous = torch.split(means, 1)
    return (current - previous).abs().amax(1) / (means.mean(0).max() + _BRIGHTNESS_NOISE_FLOOR)


class FilterState(NamedTuple):
    """The state that a stream carries from one frame to the next."""

    small_frame: Tensor
    mean_change: Tensor
    bypass_frame_count: Tensor
    black: Tensor
    headroom: Tensor
    """One minus the white point, so that all zeros is a valid state."""
    vector: Tensor
    amounts: Tensor
    """The amounts of local contrast, and the noise level. Unused without local contrast."""
    maps: Tensor


class TemporalFilterStep(nn.Module):
    """The network and the temporal filter, with flat tensor inputs and outputs for ONNX."""

    def __init__(self, model: CMNet) -> None:
        super().__init__()
        self.model = model
        self.cut_detector = CutDetector()

    def create_initial_state(self, thumbnail: Tensor) -> FilterState:
        """Return an all-zero state, to pass with `RESET_ELAPSED_S`."""
        preset = self.model.preset
        zeros = thumbnail.new_zeros
        height, width = map(preset.get_map_size, thumbnail.shape[2:])
        return FilterState(
            small_frame=zeros(1, 3, CUT_DETECTION_SIZE, CUT_DETECTION_SIZE),
            mean_change=torch.zeros_like(self.cut_detector.initial_mean_change),
            bypass_frame_count=zeros(()),
            black=zeros(1, 3, 1, 1),
            headroom=zeros(1, 3, 1, 1),
            vector=zeros(1, preset.condition_size),
            amounts=zeros(1, AMOUNT_COUNT, GRID_SIZE, GRID_SIZE)
            if preset.local_contrast
            else zeros(1),
            maps=zeros(1, 6, height, width),
        )

    def forward(
        self,
        thumbnail: Tensor,
        noise: Tensor,
        clarity: Tensor,
        elapsed_s: Tensor,
        *state_fields: Tensor,
    ) -> tuple[Tensor, ...]:
        """Return the fields of a `Correction`, then those of the next `FilterState`."""
        state = FilterState(*state_fields)
        small_frame = downsample_by_two(resize_to_thumbnail(thumbnail, 2 * CUT_DETECTION_SIZE))
        is_cut, mean_change = self.cut_detector(small_frame, state.small_frame, state.mean_change)
        is_continuous = elapsed_s < RESET_ELAPSED_S
        mean_change = mean_change.where(is_continuous, self.cut_detector.initial_mean_change)
        bypass_frame_count = (state.bypass_frame_count - 1).maximum(
            (is_cut & is_continuous) * _BYPASS_FRAME_COUNT
        )
        history_weight = (1 - bypass_frame_count).relu()

        scene = self.model.analyze_scene(thumbnail, noise)
        predicted = self.model.predict_condition(scene)
        pairs = list(zip(predicted, (state.black, 1 - state.headroom, state.vector), strict=True))
        mapped = self.model.acm(
            downsample_by_two(small_frame).repeat(2, 1, 1, 1), Condition(*map(torch.cat, pairs))
        )
        current_colors, previous_colors = mapped.split(1)
        retention = history_weight * _compute_retention(
            previous_colors - current_colors, elapsed_s, _MAPPING_SLEW_RATE_PER_S
        )
        condition = Condition(*(new + (old - new) * retention for new, old in pairs))
        correction, amounts, statistics = self.model.predict_correction(scene, condition)

        lag = _compute_map_lag(
            state.maps - correction.maps, small_frame - state.small_frame, elapsed_s
        )
        maps = correction.maps + lag * history_weight
        black, white, vector = condition
        correction = Correction.from_color_mapping(black, white, correction.table, maps)
        if amounts is None:
            amounts = state.amounts * history_weight
        else:
            # The local means are never filtered: a lagging one would be a ghost image.
            retention = history_weight * (-elapsed_s / _AMOUNTS_TIME_CONSTANT_S).exp()
            amounts = amounts + (state.amounts - amounts) * retention
            prediction = Prediction(correction, amounts, statistics)
            correction = self.model.add_local_contrast(prediction, clarity)
        next_state = FilterState(
            small_frame, mean_change, bypass_frame_count, black, 1 - white, vector, amounts, maps
        )
        return *self.model.add_denoising(correction, condition), *next_state


def _compute_retention(lag: Tensor, elapsed_s: Tensor, slew_rate_per_s: float) -> Tensor:
    """Return the fraction of `lag` (1, C, h, w) left after slew-limited exponential decay."""
    distance = lag.abs().mean((2, 3)).max() + _LEVEL / 100
    max_rate_per_s = slew_rate_per_s + (distance - _MAX_SLEW_LIMITED_LAG).relu() / _TIME_CONSTANT_S
    return (-elapsed_s / _TIME_CONSTANT_S).exp().maximum(1 - max_rate_per_s * elapsed_s / distance)


def _compute_map_lag(difference: Tensor, change: Tensor, elapsed_s: Tensor) -> Tensor:
    """Return the retained difference of the maps: its mean, and a clamped part where static."""
    static_mask = (1 - change.abs().mean(1, keepdim=True) / _MOTION_THRESHOLD).relu()
    static_mask = F.interpolate(static_mask, difference.shape[2:])
    # Flicker is most visible in static regions, so they dominate the weighted mean.
    weights = static_mask * static_mask + _MIN_PIXEL_WEIGHT
    global_lag = (difference * weights).mean((2, 3), keepdim=True) / weights.mean()
    local_lag = (difference - global_lag).clamp(-_MAX_LOCAL_LAG, _MAX_LOCAL_LAG) * static_mask
    return (global_lag + local_lag) * _compute_retention(
        global_lag, elapsed_s, _MAPS_SLEW_RATE_PER_S
    )
