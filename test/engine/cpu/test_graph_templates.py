"""Graph templates against PyTorch. `python -m cmnet_ros.engine.cpu.graph_export` updates them."""

import weakref
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue

import cv2
import numpy as np
import onnx
import pytest
import torch

from cmnet_ros import Enhancer
from cmnet_ros.engine.backend import RESET_ELAPSED_S, NetworkInputs
from cmnet_ros.engine.cpu import backend
from cmnet_ros.engine.cpu.backend import OnnxStep
from cmnet_ros.engine.cpu.graph_templates import (
    RESOLUTION_RANGES,
    find_template,
    read_architectures,
)
from cmnet_ros.engine.temporal_filter import FilterState, TemporalFilterStep
from cmnet_ros.errors import WeightsError
from cmnet_ros.model.cmnet import CMNet
from cmnet_ros.model.correction import Correction
from cmnet_ros.model.factory import build_network
from cmnet_ros.model.noise import NOISE_SHAPE
from cmnet_ros.model.weights_file import Weights, get_bundled_weights_path, write_weights

BOUNDARIES = sorted({sizes[index] for sizes in RESOLUTION_RANGES for index in (0, -1)})
OUTPUT_NAMES = *Correction._fields, *FilterState._fields


@pytest.fixture(scope='module', params=read_architectures(), ids=lambda entry: entry.name)
def random_weights(request):
    """Weights with every value perturbed, which exposes any value stored in a template."""
    torch.manual_seed(0)
    arrays = {
        name: (tensor + 0.01 * torch.randn_like(tensor)).numpy()
        for name, tensor in CMNet(request.param.preset).state_dict().items()
    }
    return Weights(request.param.preset, 'random', Path('random.safetensors'), arrays)


def make_sequence(dive_frames, resolution):
    """Yield (thumbnail, elapsed_s): a start, motion, a dimmer, a cut and a restart."""
    frames = (
        dive_frames[0],
        dive_frames[3],
        dive_frames[4] * 0.97,
        dive_frames[20][::-1, :, ::-1],
        dive_frames[21],
        dive_frames[22],
    )
    intervals_s = RESET_ELAPSED_S, 1 / 30, 0.5, 1 / 30, 1 / 30, RESET_ELAPSED_S
    for frame, elapsed_s in zip(frames, intervals_s, strict=True):
        resized = cv2.resize(np.ascontiguousarray(frame, np.float32), (resolution, resolution))
        yield np.ascontiguousarray(resized.transpose(2, 0, 1)[None] / 255), elapsed_s


@pytest.mark.parametrize('resolution', [*BOUNDARIES, 72, 80, 111, 203, 256])
def test_template_matches_pytorch(random_weights, dive_frames, resolution):
    step = OnnxStep(find_template(random_weights, resolution), random_weights, resolution, 1)
    reference = TemporalFilterStep(build_network(random_weights)).eval()
    state = None
    reference_state = reference.create_initial_state(torch.zeros(1, 3, resolution, resolution))
    rng = np.random.default_rng(0)
    for thumbnail, elapsed_s in make_sequence(dive_frames, resolution):
        noise = rng.uniform(0, 4 / 255, NOISE_SHAPE).astype(np.float32)
        inputs = NetworkInputs(thumbnail, noise, clarity=float(rng.uniform(0, 2)))
        actual = step(inputs, elapsed_s, state)
        expected = reference(*map(torch.tensor, (*inputs, elapsed_s)), *reference_state)
        for name, array, tensor in zip(OUTPUT_NAMES, actual, expected, strict=True):
            np.testing.assert_allclose(
                array,
                tensor.numpy(),
                rtol=0,
                atol=2e-4,
                strict=True,
                err_msg=f'{name} differs; run `python -m cmnet_ros.engine.cpu.graph_export`',
            )
        state = actual[len(Correction._fields) :]
        reference_state = expected[len(Correction._fields) :]


def test_resolution_ranges_cover_each_resolution_once():
    assert [size for sizes in RESOLUTION_RANGES for size in sizes] == list(range(64, 513))


def test_templates_hold_no_metadata_and_none_is_stale():
    paths = set(get_bundled_weights_path().parent.glob('*.onnx'))
    assert paths == {
        architecture.get_template_path(sizes)
        for architecture in read_architectures()
        for sizes in RESOLUTION_RANGES
    }
    for path in paths:
        text = str(onnx.load(path, load_external_data=False))
        assert 'metadata_props' not in text
        assert 'doc_string' not in text


@pytest.mark.parametrize('changes', [{'lattice': 9}, {'resolution': 96}, {'local_pooling': 4}])
def test_other_architecture_runs_in_pytorch(weights, image, tmp_path, changes):
    changed = replace(weights, preset=replace(weights.preset, **changes))
    assert find_template(changed, 96) is None
    write_weights(tmp_path / 'a.safetensors', changed.preset, changed.arrays)
    enhanced = Enhancer(tmp_path / 'a.safetensors', 'cpu', 96).enhance(image)
    assert enhanced.std() > image.std() / 2
    assert not np.array_equal(enhanced, Enhancer(None, 'cpu', 96).enhance(image))


def test_architecture_of_format_1_weights_has_templates(weights):
    """The preset is that of release 0.2.0's `compact-v1`, from which users fine-tuned."""
    preset = replace(
        weights.preset,
        base_width=24,
        condition='cfb',
        condition_widths=(16, 48, 96, 128),
        local_pooling=1,
        local_contrast=False,
        local_widths=(16, 32, 48, 64),
        global_width=8,
    )
    arrays = {name: tensor.numpy() for name, tensor in CMNet(preset).state_dict().items()}
    assert find_template(replace(weights, preset=preset, arrays=arrays), 64).is_file()


def test_dropout_does_not_change_the_template(weights):
    changed = replace(weights, preset=replace(weights.preset, condition_dropout=0.3))
    assert find_template(changed, 64).name == 'cmnet-compact-v3.64-64.onnx'


def test_mismatched_weights_raise_weights_error(weights):
    name = 'acm.gates.bias'
    for changes in (
        {'preset': replace(weights.preset, base_width=8)},
        {'arrays': weights.arrays | {name: np.zeros(7, np.float32)}},
        {'arrays': weights.arrays | {'extra': np.zeros(1, np.float32)}},
        {'arrays': {key: array for key, array in weights.arrays.items() if key != name}},
    ):
        with pytest.raises(WeightsError, match=r'safetensors: .*tensor.* match'):
            find_template(replace(weights, **changes), 64)


def test_parameters_outlive_a_step_that_is_deleted_while_its_session_is_built(weights, monkeypatch):
    """Ctrl-C during `Enhancer()` deletes the step, and ONNX Runtime does not own the buffers."""
    resume_queue = SimpleQueue()
    monkeypatch.setattr(backend, 'create_onnx_session', lambda *_: resume_queue.get())
    step = OnnxStep(find_template(weights, 64), weights, 64, threads=1)
    parameter_reference = weakref.ref(step._parameters[0])
    del step
    is_alive = parameter_reference() is not None
    resume_queue.put(None)
    assert is_alive
