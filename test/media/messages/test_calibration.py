import random
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from media.messages.calibration_data import CALIBRATION_YAML, D, K, P

from cmnet_ros.errors import InputError
from cmnet_ros.media.image import ImageBuffer, Size
from cmnet_ros.media.messages.calibration import read_calibration, scale_camera_info


@pytest.fixture
def parse_calibration(tmp_path):
    def write_and_read(content):
        path = tmp_path / 'ost.yaml'
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_calibration(path)

    return write_and_read


@pytest.mark.parametrize(
    'content',
    [
        CALIBRATION_YAML,
        '%YAML:1.0\n' + CALIBRATION_YAML,
        '\ufeff%YAML:1.0\r\n---\r\n' + CALIBRATION_YAML.replace('\n', '\r\n'),
        CALIBRATION_YAML.encode('utf-16'),
        CALIBRATION_YAML.replace('  rows', '\trows').replace(': ', ':\N{NO-BREAK SPACE}'),
        CALIBRATION_YAML.replace('distortion_model: plumb_bob\n', ''),
        CALIBRATION_YAML + '---\n',
    ],
    ids=['plain', 'header', 'windows', 'utf-16', 'pasted', 'no model', 'second document'],
)
def test_calibration_parses_in_any_text_encoding_and_layout(parse_calibration, content):
    calibration = parse_calibration(content)
    assert (calibration.size, calibration.distortion_model) == ((320, 192), 'plumb_bob')
    assert (calibration.k, calibration.d, calibration.p, calibration.r) == (
        K,
        D,
        P,
        tuple(np.eye(3).flat),
    )


def test_opencv_filestorage_output_parses(tmp_path):
    storage = cv2.FileStorage(str(tmp_path / 'cv.yaml'), cv2.FILE_STORAGE_WRITE)
    storage.write('image_width', 320)
    storage.write('image_height', 192)
    storage.write('camera_matrix', np.reshape(K, (3, 3)))
    storage.write('distortion_coefficients', np.reshape(D, (1, 5)))
    storage.write('rectification_matrix', np.eye(3))
    storage.write('projection_matrix', np.reshape(P, (3, 4)))
    storage.release()
    calibration = read_calibration(tmp_path / 'cv.yaml')
    assert (calibration.k, calibration.d, calibration.p) == (K, D, P)


@pytest.mark.parametrize(
    ('old', 'new', 'expected_error'),
    [
        ('image_width: 320\n', '', 'image_width is missing'),
        (
            'image_width: 320',
            'image_width: 0',
            r'image_width must be an integer in \[1, 65536\], got 0',
        ),
        ('300.5', '0', 'not calibrated'),
        ('300.5', 'nan', 'not finite'),
        ('300.5', '300,5', 'camera_matrix must have 9 values, got 10'),
        ('300.5', 'fx', 'not a number'),
        ('plumb_bob', 'equidistant', 'must have 4 values, got 5'),
        ('camera_name: narrow_stereo', 'camera_name: a: b', 'line 3: is not YAML'),
        (
            'distortion_model',
            '  data: [9, 0, 1, 0, 9, 1, 0, 0, 1]\ndistortion_model',
            'line 10: .*duplicate key data',
        ),
        (
            CALIBRATION_YAML,
            CALIBRATION_YAML + CALIBRATION_YAML.replace('300.5', '310.5'),
            'line 27: .*duplicate key image_width',
        ),
        (CALIBRATION_YAML, '# oST version 5.0 parameters\n[image]\n', 'not a calibration'),
        (CALIBRATION_YAML, '#' * 2**21, 'over 1 MiB'),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_calibration_error_names_path_and_cause(
    parse_calibration, old, new, expected_error
):
    with pytest.raises(InputError, match=f'ost.yaml[:,] .*{expected_error}'):
        parse_calibration(CALIBRATION_YAML.replace(old, new))


def test_missing_file_raises_input_error(tmp_path):
    with pytest.raises(InputError, match='No such file'):
        read_calibration(tmp_path / 'gone.yaml')


def test_aspect_ratio_must_match_within_one_pixel(parse_calibration):
    calibration = parse_calibration(CALIBRATION_YAML)
    calibration.check_aspect_ratio(Size(1280, 768))
    calibration.check_aspect_ratio(Size(214, 128))
    with pytest.raises(InputError, match='is for 320x192, but the video is 320x240'):
        calibration.check_aspect_ratio(Size(320, 240))


def test_mutated_file_is_rejected_or_yields_finite_matrices(parse_calibration):
    rng = random.Random(0)
    accepted_count = 0
    for _ in range(300):
        content = bytearray(CALIBRATION_YAML.encode())
        for _ in range(2):
            content[rng.randrange(len(content))] = rng.choice(b'[]{}:,-&*!"\\\n 0e\xff')
        try:
            calibration = parse_calibration(bytes(content))
        except InputError:
            continue
        accepted_count += 1
        assert (len(calibration.k), len(calibration.r), len(calibration.p)) == (9, 9, 12)
        assert np.isfinite(calibration.k + calibration.d + calibration.r + calibration.p).all()
    assert 0 < accepted_count < 300


@pytest.mark.parametrize('width', [960, 640, 500])
def test_scaled_intrinsics_project_point_onto_resized_image(width):
    k = np.array([[1000.0, 0, 955], [0, 1010, 545], [0, 0, 1]])
    point = np.array([0.3, -0.2, 1])
    u, v, _ = k @ point
    rows, columns = np.indices((1080, 1920))
    gaussian = np.exp(-((columns - u) ** 2 + (rows - v) ** 2) / 400)
    source = ImageBuffer((gaussian * 60000).astype(np.uint16))
    output = source.resize_to_max_width(width)
    roi = SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0)
    p = np.column_stack([k, [-100, 0, 0]])
    info = SimpleNamespace(k=k.ravel(), p=p.ravel(), width=1920, height=1080, roi=roi)

    scale_camera_info(info, source.size, output.size)

    moments = cv2.moments(output.pixels.astype(float))
    centroid = moments['m10'] / moments['m00'], moments['m01'] / moments['m00']
    assert (info.k.reshape(3, 3) @ point)[:2] == pytest.approx(centroid, abs=0.02)
    assert info.p[3] / info.p[0] == pytest.approx(-0.1)  # The stereo baseline, in meters.
    assert (info.width, info.height) == output.size
