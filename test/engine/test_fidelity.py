"""The optimized engine against the network evaluated at every pixel, without a LUT."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from engine.support import (
    CLIPS,
    compute_absolute_difference,
    pixels_to_tensor,
    read_clip_frames,
    tensor_to_levels,
)

from cmnet_ros import Enhancer
from cmnet_ros.model.cmnet import CMNet
from cmnet_ros.model.factory import save_weights
from cmnet_ros.model.layers import measure_noise, resize_to_thumbnail
from cmnet_ros.model.presets import PRESETS
from cmnet_ros.model.render import amplify_detail, apply_maps, denoise_images
from cmnet_ros.model.scene_analysis import Scene
from cmnet_ros.simulation.video import simulate_dive
from cmnet_ros.simulation.water import WATER_TYPES


def compute_exact_result(model, pixels, resolution):
    frame = pixels_to_tensor(pixels)
    thumbnail = resize_to_thumbnail(frame, resolution) if resolution else frame
    noise = measure_noise(frame)
    scene = model.analyze_scene(thumbnail, noise)
    condition = model.predict_condition(scene)
    correction = model(thumbnail, noise)
    denoised = denoise_images(frame, correction.denoise_threshold)
    mapped = torch.cat([model.acm(rows, condition) for rows in denoised.split(32, 2)], 2)
    # The LUT also has a shoulder, a monotonic curve for each channel, which its entries sample.
    table = model.predict_correction(scene, condition).correction.table
    for channel, before, after in zip(mapped[0], table[0], correction.table[0], strict=True):
        entries, order = before.flatten().sort()
        channel += torch.from_numpy(np.interp(channel, entries, (after - before).flatten()[order]))
    return tensor_to_levels(amplify_detail(apply_maps(mapped, correction.maps), correction.detail))


def assert_matches_exact_result(result, expected):
    assert np.mean((expected > 0) & (expected < 255)) > 0.25, 'clipping would hide any error'
    error = compute_absolute_difference(result, expected)
    assert error.mean() < 1
    assert 10 * np.log10(255**2 / np.mean(error**2)) > 45


@pytest.mark.parametrize(('water', 'depth_m'), [('shelf', 4.5), ('ocean', 25), ('harbor', 6)])
def test_simulated_water_matches_exact_mapping(enhancer, model, water, depth_m):
    (raw,) = simulate_dive(1, (320, 180), WATER_TYPES[water], depth_m)
    assert_matches_exact_result(
        enhancer.enhance(raw), compute_exact_result(model, raw, enhancer.resolution)
    )


@pytest.mark.parametrize('name', CLIPS)
def test_real_video_matches_exact_mapping(enhancer, model, data_directory, name):
    (raw,) = read_clip_frames(data_directory, name, 0, 1)
    assert_matches_exact_result(
        enhancer.enhance(raw), compute_exact_result(model, raw, enhancer.resolution)
    )


@pytest.mark.parametrize('resolution', [0, np.int64(75), 512])
def test_network_runs_at_the_requested_resolution(model, image, resolution):
    enhancer = Enhancer(device='cpu', resolution=resolution)
    assert type(enhancer.resolution) is int
    assert_matches_exact_result(
        enhancer.enhance(image), compute_exact_result(model, image, int(resolution))
    )


@pytest.fixture(scope='module')
def paper_network(tmp_path_factory):
    """Return a narrow `paper` network in which every stage has an effect, and its weights file."""
    torch.manual_seed(0)
    widths = {'base_width': 16, 'local_widths': (4, 8, 8, 8, 8), 'global_width': 4}
    network = CMNet(replace(PRESETS['paper'], **widths)).eval().requires_grad_(False)
    last = network.acm.base.last
    for weight in *last.scale.parameters(), *last.shift.parameters(), last.mix.weight:
        weight.mul_(0.2)
    last.mix.bias.fill_(0.5)
    for stage in network.le, network.gg:
        stage.head.weight.normal_(0, 0.05)
    path = tmp_path_factory.mktemp('paper') / 'paper.safetensors'
    save_weights(network, path)
    return network, path


def test_paper_preset_at_full_resolution_matches_its_modules(paper_network, image):
    network, path = paper_network
    frame = pixels_to_tensor(image)
    mapped = network.acm(frame, network.acm.predict_condition(Scene(frame)))
    expected = tensor_to_levels(network.gg(mapped + network.le(mapped)))
    assert_matches_exact_result(Enhancer(path, 'cpu', resolution=0).enhance(image), expected)


def test_paper_preset_streams_at_its_default_resolution(paper_network, image):
    network, path = paper_network
    stream = Enhancer(path, 'cpu').stream()
    for stamp in 0.1, 0.2:
        assert_matches_exact_result(
            stream.enhance(image, stamp), compute_exact_result(network, image, 256)
        )
