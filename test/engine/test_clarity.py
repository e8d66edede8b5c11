import cv2
import numpy as np
import pytest
from engine.support import compute_absolute_difference

from cmnet_ros import Enhancer
from cmnet_ros.engine.pytorch.backend import TorchBackend
from cmnet_ros.simulation.video import simulate_dive


@pytest.fixture(scope='module')
def turbid_image():
    [frame] = simulate_dive(1, (320, 180))
    return cv2.addWeighted(frame, 0.3, np.full_like(frame, (60, 130, 120)), 0.7, 0)


def measure_local_contrast(pixels):
    luma = np.atleast_3d(pixels).mean(axis=2)
    return (luma - cv2.GaussianBlur(luma, (0, 0), 4)).std()


@pytest.mark.parametrize(
    ('dtype', 'channels', 'clarities'),
    [(np.uint8, slice(3), (0, 1, 2)), (np.uint16, slice(3), (0, 1, 2)), (np.uint8, 1, (0, 2))],
    ids=['rgb8', 'rgb16', 'mono8'],
)
def test_local_contrast_increases_with_clarity(
    enhancer, turbid_image, monkeypatch, dtype, channels, clarities
):
    pixels = turbid_image[..., channels].astype(dtype) * (np.iinfo(dtype).max // 255)
    stream = enhancer.stream()
    contrasts = []
    for clarity in clarities:
        monkeypatch.setattr(enhancer, 'clarity', clarity)
        contrasts.append(measure_local_contrast(stream.enhance(pixels, clarity / 30)))
    assert np.diff(contrasts).min() > 0


def test_in_place_and_bgr_give_the_same_result(enhancer, turbid_image, monkeypatch):
    monkeypatch.setattr(enhancer, 'clarity', 2)
    bgr = turbid_image[..., ::-1].copy()
    enhancer.enhance(bgr, bgr=True, out=bgr)
    assert compute_absolute_difference(bgr[..., ::-1], enhancer.enhance(turbid_image)).mean() < 0.5


def test_stereo_and_hold_do_not_depend_on_clarity(enhancer, turbid_image, monkeypatch):
    results = []
    for clarity in 0, 2:
        monkeypatch.setattr(enhancer, 'clarity', clarity)
        stream = enhancer.stream()
        stream.enhance(turbid_image, 0)
        stream.hold = True
        pair = enhancer.stream().enhance_pair((turbid_image, turbid_image), 0)
        results.append([*pair, stream.enhance(turbid_image, 0)])
    assert np.array_equal(*results)


def test_pytorch_backend_agrees_with_the_cpu_kernel(enhancer, turbid_image, monkeypatch):
    default = enhancer.enhance(turbid_image)
    monkeypatch.setattr(enhancer, 'clarity', 2)
    expected = enhancer.enhance(turbid_image)
    monkeypatch.setattr(
        Enhancer,
        '_create_backend',
        lambda self, _: TorchBackend(self._weights, 'cpu', self.resolution),
    )
    actual = Enhancer(clarity=2).enhance(turbid_image)
    assert compute_absolute_difference(actual, expected).mean() < 0.5
    assert compute_absolute_difference(actual, default).mean() > 1


@pytest.mark.parametrize('dtype', [np.uint8, np.uint16])
@pytest.mark.parametrize('shape', [(1, 1, 3), (90, 160, 3), (90, 160)])
def test_black_frame_stays_black_and_white_frame_stays_uniform(enhancer, monkeypatch, shape, dtype):
    monkeypatch.setattr(enhancer, 'clarity', 2)
    assert enhancer.enhance(np.zeros(shape, dtype)).max() == 0
    output = enhancer.enhance(np.full(shape, np.iinfo(dtype).max, dtype))
    assert np.ptp(output, axis=(0, 1)).max() <= 1


def test_black_bars_stay_black(enhancer, turbid_image, monkeypatch):
    monkeypatch.setattr(enhancer, 'clarity', 2)
    output = enhancer.enhance(np.pad(turbid_image, ((0, 0), (40, 40), (0, 0))))
    # Denoising reads one neighbor, so the column next to the scene is excluded.
    assert output[:, :39].max() == output[:, -39:].max() == 0
