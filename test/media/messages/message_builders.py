"""Build image messages from the ROS definitions, independently of the code under test."""

from types import SimpleNamespace

import cv2
import numpy as np

INTERLEAVED = {
    **{
        f'{order}{bits}': (order, bits)
        for order in ('rgb', 'bgr', 'rgba', 'bgra')
        for bits in (8, 16)
    },
    '8UC3': ('bgr', 8),
    '8UC4': ('bgra', 8),
    '16UC3': ('bgr', 16),
    '16UC4': ('bgra', 16),
}
MONO = {'mono8': ('g', 8), '8UC1': ('g', 8), 'mono16': ('g', 16)}
BAYER = {
    f'bayer_{pattern}{bits}': (pattern, bits)
    for pattern in ('rggb', 'bggr', 'gbrg', 'grbg')
    for bits in (8, 16)
}
PACKED_YUV = {'yuv422': 'uyvy', 'uyvy': 'uyvy', 'yuv422_yuy2': 'yuyv', 'yuyv': 'yuyv'}
PLANAR_YUV = {'nv12': (2, [1, 2]), 'nv21': (2, [2, 1]), 'nv24': (1, [1, 2])}
RGB_LIKE = {**INTERLEAVED, **MONO, **BAYER}
ALL_ENCODINGS = [*RGB_LIKE, *PACKED_YUV, *PLANAR_YUV]


def get_bit_depth(encoding):
    return RGB_LIKE[encoding][1] if encoding in RGB_LIKE else 8


def make_noise_image(width=16, height=12, bits=8):
    return np.random.default_rng(0).integers(0, 2**bits, (height, width, 3), f'uint{bits}')


def make_gradient_image(width=64, height=48):
    """Return a smooth RGB gradient that differs in every channel and corner."""
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    return np.dstack([20 + 50 * x, 100 + 60 * y, 230 - 30 * x - 20 * y]).astype(np.uint8)


def make_bayer_mosaic(colors, pattern):
    y, x = np.indices(colors.shape[:2])
    return colors[y, x, np.array(['rgb'.index(c) for c in pattern])[y % 2 * 2 + x % 2]]


def make_planes(encoding, colors):
    """Split `colors` into planes. They are YUV for a YUV encoding, and otherwise RGB."""
    if encoding in BAYER:
        return [make_bayer_mosaic(colors, BAYER[encoding][0])]
    if encoding in RGB_LIKE:
        with_alpha = np.dstack([colors, np.full_like(colors[..., 0], 77)])
        return [with_alpha[..., ['rgba'.index(c) for c in RGB_LIKE[encoding][0]]]]
    if encoding in PLANAR_YUV:
        subsampling, order = PLANAR_YUV[encoding]
        return [colors[..., 0], colors[::subsampling, ::subsampling][..., order]]
    x = np.arange(colors.shape[1])
    pair = colors[..., 0], colors[:, x // 2 * 2, 1 + x % 2]
    return [np.dstack(pair if PACKED_YUV[encoding] == 'yuyv' else pair[::-1])]


def make_image_message(encoding, colors, padding=0, big_endian=False, **fields):
    rows = [
        np.ascontiguousarray(plane, plane.dtype.newbyteorder('>' if big_endian else '<'))
        .reshape(len(plane), -1)
        .view(np.uint8)
        for plane in make_planes(encoding, colors)
    ]
    step = rows[0].shape[1] + padding
    steps = step, 2 * step if encoding == 'nv24' else step
    padded = [
        np.pad(plane, ((0, 0), (0, max(0, length - plane.shape[1]))), constant_values=0xEE)
        for plane, length in zip(rows, steps, strict=False)
    ]
    message = {
        'encoding': encoding,
        'height': colors.shape[0],
        'width': colors.shape[1],
        'step': step,
        'is_bigendian': int(big_endian),
        'data': b''.join(plane.tobytes() for plane in padded),
    }
    return SimpleNamespace(**message | fields)


def make_compressed_message(format_, data):
    return SimpleNamespace(format=format_, data=data)


def encode_with_opencv(extension, pixels, *options):
    """Encode `pixels` as an image_transport publisher does."""
    return cv2.imencode(extension, np.ascontiguousarray(pixels), options)[1].tobytes()


def compute_max_difference(pixels, expected):
    assert pixels.shape == expected.shape
    return np.abs(pixels.astype(float) - expected).max()


def assert_pixels_match(pixels, expected, tolerance=0):
    assert compute_max_difference(pixels, expected) <= tolerance
