"""Files that release 0.2.0 wrote still load without loss and reproduce its results."""

import shutil
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from rosbags.rosbag2 import Reader
from safetensors.numpy import load_file
from typer.testing import CliRunner

from cmnet_ros import Enhancer
from cmnet_ros.cli.main import app

FIXTURE_DIRECTORY = Path(__file__).parent / 'fixtures' / 'release_0_2_0'
# Another CPU or ONNX Runtime can round a sample to the adjacent 8-bit level.
MAX_LEVEL_DIFFERENCE = 1
# Relative to the update after the checkpoint. CPUs round Muon's bfloat16 differently.
MAX_RELATIVE_WEIGHT_ERROR = 0.02
TRAINING_OPTIONS = {
    'compact_preset': '--recipe compact_preset.yaml',
    'compact_v1_preset': '--recipe compact_v1_preset.yaml',
    'finish_recipe': '--recipe finish_recipe.yaml',
    'paper_recipe': '--recipe paper_recipe.yaml',
    'v1_recipe': '--recipe v1_recipe.yaml',
    'fine_tuning': '--from ../weights/format_1.safetensors',
}
BAG_TOPICS = (
    '/camera/image_raw',
    '/camera/camera_info',
    '/camera/enhanced/image',
    '/camera/enhanced/camera_info',
    '/camera/enhanced/color_cast',
    '/stern/image_raw/compressed',
    '/stern/enhanced/image/compressed',
    '/stern/enhanced/color_cast',
    '/sonar',
)


@pytest.fixture(autouse=True)
def _enter_fixture_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURE_DIRECTORY, tmp_path / 'release'))


@pytest.fixture
def _train_on_cpu(monkeypatch):
    """Disable CUDA, which samples other dropout masks, and restore the thread count."""
    monkeypatch.setattr(torch.cuda, 'is_available', lambda: False)
    thread_count = torch.get_num_threads()
    yield
    torch.set_num_threads(thread_count)


def run_cmnet(arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def assert_matches_image_file(actual_bgr, expected_path):
    expected = cv2.imread(expected_path).astype(int)
    np.testing.assert_allclose(actual_bgr, expected, rtol=0, atol=MAX_LEVEL_DIFFERENCE)


def compute_weight_distance(tensors, expected, prefix=''):
    return sum(np.abs(tensors[prefix + name] - value).sum() for name, value in expected.items())


def read_bag(path):
    """Return each topic's type, definition, hash and QoS, and its timestamped messages."""
    messages = defaultdict(list)
    with Reader(path) as reader:
        topics = {c.topic: (c.msgtype, c.msgdef, c.digest, c.ext) for c in reader.connections}
        for connection, timestamp_ns, data in reader.messages():
            messages[connection.topic].append((timestamp_ns, bytes(data)))
    return topics, dict(messages)


@pytest.mark.parametrize('version', [1, 2])
def test_weights_give_the_released_output(version):
    enhancer = Enhancer(f'weights/format_{version}.safetensors', device='cpu')
    output = enhancer.enhance(cv2.imread('weights/input.png'), bgr=True)
    assert_matches_image_file(output, f'weights/format_{version}_expected.png')


@pytest.mark.usefixtures('_train_on_cpu')
@pytest.mark.parametrize(('name', 'options'), TRAINING_OPTIONS.items(), ids=TRAINING_OPTIONS)
def test_checkpoint_resumes_to_the_released_weights(name, options, monkeypatch):
    if name.startswith(('compact', 'finish')) and not hasattr(torch.optim, 'Muon'):
        pytest.skip('the Muon optimizer needs PyTorch 2.9')
    monkeypatch.chdir('checkpoints')
    expected = load_file(f'{name}_expected.safetensors')
    checkpoint = load_file(f'{name}.safetensors.checkpoint')
    expected_update = compute_weight_distance(checkpoint, expected, prefix='model/')

    output = run_cmnet(f'train pairs {options} --epochs 3 --threads 1 -o {name}.safetensors')

    # A restart from the seed would also end on the expected weights.
    assert 'resuming after epoch 1' in output.lower()
    actual = load_file(f'{name}.safetensors')
    assert actual.keys() == expected.keys()
    assert compute_weight_distance(actual, expected) < MAX_RELATIVE_WEIGHT_ERROR * expected_update


def test_survey_correction_applies_to_an_added_image():
    stored_files = {path: path.read_bytes() for path in Path('survey/output').iterdir()}
    run_cmnet('enhance survey/input -o survey/output --consistent --device cpu')
    assert_matches_image_file(cv2.imread('survey/output/added.png'), 'survey/added_expected.png')
    assert {path: path.read_bytes() for path in stored_files} == stored_files


@pytest.mark.parametrize('storage', ['mcap', 'sqlite3'])
def test_enhanced_bag_keeps_every_message_when_enhanced_again(storage):
    expected_topics, expected_messages = read_bag(Path('bags', storage))
    run_cmnet(f'enhance bags/{storage} -o output --device cpu')
    topics, messages = read_bag(Path('output'))
    assert topics.items() >= expected_topics.items()
    for topic in BAG_TOPICS:
        assert len(messages[topic]) == 3
        assert messages[topic] == expected_messages[topic]
    assert len(messages['/camera/enhanced_2/image']) == 3
    assert len(messages['/stern/enhanced_2/image/compressed']) == 3
