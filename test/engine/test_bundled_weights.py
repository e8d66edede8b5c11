"""The limits in the model card. With `-s`, the tests print the measured values."""

import cv2
import numpy as np
import pytest
from engine.support import CLIPS, compute_absolute_difference, read_clip_frames
from skimage import data as photographs

from cmnet_ros import Enhancer
from cmnet_ros.color.baselines import apply_auto_levels
from cmnet_ros.color.metrics import compute_psnr_db
from cmnet_ros.color.perceptual_metrics import compute_delta_e00
from cmnet_ros.training.pairs import list_pair_names, read_pairs

FLAT_COLORS = [(0, 60, 140), (10, 110, 190), (20, 140, 150), (30, 130, 70), (8, 14, 22), (128,) * 3]


def compute_a_star(rgb):
    return cv2.cvtColor(np.float32(rgb / 255), cv2.COLOR_RGB2Lab)[..., 1]


def compute_high_pass(rgb):
    gray = np.float32(rgb.mean(2))
    return np.abs(gray - cv2.blur(gray, (7, 7)))


@pytest.mark.parametrize('clip', ['night_1080p', 'lamps_1080p'])
def test_lamp_lit_video_preserves_black_hue_highlights_and_shadow_detail(
    enhancer, data_directory, clip
):
    for frame in list(read_clip_frames(data_directory, clip, 0, 16))[::15]:
        before = frame[::2, ::2]
        after = enhancer.enhance(frame)[::2, ::2]
        brightest = before.max(2)
        black = after[brightest <= 4].sum() / max(3 * (brightest <= 4).sum(), 1)
        reddened = ((compute_a_star(before) < 3) & (compute_a_star(after) > 8)).mean()
        overexposed = ((brightest < 240) & (after.max(2) >= 254)).mean()
        shadows = (brightest > 4) & (brightest < 50)
        detail_gain = (
            compute_high_pass(after)[shadows].mean() / compute_high_pass(before)[shadows].mean()
        )
        print(f'{clip}: {black=:.1f}, {reddened=:.2%}, {overexposed=:.2%}, {detail_gain=:.2f}')
        assert black < 0.5
        assert reddened <= 0.009
        assert overexposed <= 0.004
        assert detail_gain > 1.05


@pytest.mark.parametrize('clip', CLIPS)
def test_foreground_object_does_not_disable_the_correction(enhancer, data_directory, clip):
    start = 300 if 'green' in clip else 0
    [frame] = read_clip_frames(data_directory, clip, start, start + 1)
    original = cv2.resize(frame, (256, 256), interpolation=cv2.INTER_AREA)
    for color in (230, 120, 30), (240, 210, 40), (255, 255, 255):
        occluded = cv2.rectangle(original.copy(), (100, 170), (135, 229), color, cv2.FILLED)
        original_change, occluded_change = (
            compute_absolute_difference(enhancer.enhance(image), original)[:160].mean()
            for image in (original, occluded)
        )
        assert occluded_change > 0.5 * original_change


def test_photographs_taken_in_air_change_little(enhancer):
    images = [getattr(photographs, name)() for name in ('astronaut', 'coffee', 'chelsea', 'rocket')]
    changes = [compute_delta_e00(enhancer.enhance(image), image) for image in images]
    print('ΔE00', np.round(changes, 2))
    assert np.mean(changes) <= 1.6


@pytest.mark.parametrize('color', FLAT_COLORS)
@pytest.mark.parametrize('shading', [0, 0.25])
def test_empty_water_has_no_blotches_and_little_noise_gain(enhancer, color, shading):
    shade = 1 - shading * np.linspace(0, 1, 360)[:, None, None]
    noise = np.random.default_rng(0).normal(0, 3, (360, 640, 3))
    before = (color * shade + noise).clip(0, 255).round().astype(np.uint8)
    after = enhancer.enhance(before)
    smooth = cv2.blur(np.float32(after), (41, 41))
    blotch_levels = np.ptp(smooth, axis=1).max()
    noise_gain = compute_high_pass(after).mean() / compute_high_pass(before).mean()
    print(f'{color}: blotches {blotch_levels:.1f} levels, noise gain {noise_gain:.4f}')
    assert blotch_levels <= 2
    assert noise_gain <= 1.5


def test_maximum_resolution_loses_under_0_3_db(enhancer, data_directory):
    pairs = read_pairs(
        data_directory / 'lsui_sample', list_pair_names(data_directory / 'lsui_sample')
    )

    def compute_mean_psnr_db(candidate):
        return np.mean(
            [
                compute_psnr_db(candidate.enhance(pair.raw), apply_auto_levels(pair.reference))
                for pair in pairs
            ]
        )

    assert (
        compute_mean_psnr_db(Enhancer(device='cpu', resolution=512))
        > compute_mean_psnr_db(enhancer) - 0.3
        > 26.5
    )
