"""The supported values of `Image.encoding`, and their conversion to BGR or mono."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.errors import InputError
from cmnet_ros.media.image import ImageBuffer

_NEUTRAL_CHROMA = 128
# Each is a matrix from YUV to BGR, and the luma of black. OpenCV assumes limited-range BT.601.
_YuvSpace = tuple[list[list[float]], int]
_BT601: _YuvSpace = [[1.164, 2.018, 0], [1.164, -0.391, -0.813], [1.164, 0, 1.596]], 16
_BT709: _YuvSpace = [[1.164, 2.112, 0], [1.164, -0.213, -0.533], [1.164, 0, 1.793]], 16
_BT601_FULL_RANGE: _YuvSpace = [[1, 1.772, 0], [1, -0.344, -0.714], [1, 0, 1.402]], 0


@dataclass(frozen=True)
class Encoding:
    """The sample layout of an encoding, and its color conversion."""

    bits: int
    channels: int
    convert: Callable[..., Pixels] = np.asarray
    """Convert one array per plane to BGR or mono, or to RGB if `outputs_rgb` is true."""
    outputs_rgb: bool = False
    chroma_subsampling: int = 0
    """The subsampling factor, on both axes, of the interleaved UV plane; 0 if there is none."""
    bit_depth: int | None = None
    """The number of significant bits in 16-bit samples, if the name states it."""


def _make_color_converter(code: int) -> Callable[[Pixels], Pixels]:
    return partial(cv2.cvtColor, code=code)


def _demosaic(code: int, mosaic: Pixels) -> Pixels:
    if min(mosaic.shape) > 2:
        return cv2.cvtColor(mosaic, code)
    # OpenCV returns black for such a small mosaic. Reflecting two pixels keeps the Bayer phase.
    return cv2.cvtColor(np.pad(mosaic, 2, 'reflect'), code)[2:-2, 2:-2]


def _pad_to_even_width(packed: Pixels) -> Pixels:
    width = packed.shape[1]
    if width % 2 == 0:
        return packed
    # The last pixel has a U sample but no V sample, so reuse its neighbor's.
    padding = packed[:, -2:-1] if width > 1 else np.full_like(packed, _NEUTRAL_CHROMA)
    return np.concatenate([packed, padding], axis=1)


def _convert_packed_yuv(code: int, packed: Pixels) -> Pixels:
    return cv2.cvtColor(_pad_to_even_width(packed), code)[:, : packed.shape[1]]


def _convert_yuv422(space: _YuvSpace, sample_order: str, packed: Pixels) -> Pixels:
    """Convert packed YUV in any `space`, repeating each chroma sample as OpenCV does."""
    height, width = packed.shape[:2]
    pairs = _pad_to_even_width(packed).reshape(height, -1, 4)
    chroma_indices = sample_order.index('u'), sample_order.index('v')
    indices = sample_order.index('y'), *chroma_indices, sample_order.rindex('y'), *chroma_indices
    yuv = np.empty((*pairs.shape[:2], 6), np.uint8)
    cv2.mixChannels(
        [pairs], [yuv], [index for pair in zip(indices, range(6), strict=True) for index in pair]
    )
    return _convert_yuv444(space, 'yuv', yuv.reshape(height, -1, 3))[:, :width]


def _convert_yuv420(code: int, luma: Pixels, chroma: Pixels) -> Pixels:
    height, width = luma.shape
    if height % 2 or width % 2:
        luma = np.pad(luma, ((0, height % 2), (0, width % 2)))
        chroma = chroma.copy()
    return cv2.cvtColorTwoPlane(luma, chroma, code)[:height, :width]


def _convert_yuv444(space: _YuvSpace, channel_order: str, *planes: Pixels) -> Pixels:
    coefficients, black_luma = space
    matrix = np.array(coefficients)
    columns = matrix[:, ['yuv'.index(channel) for channel in channel_order]]
    offset = -matrix @ (black_luma, _NEUTRAL_CHROMA, _NEUTRAL_CHROMA)
    return cv2.transform(cv2.merge(planes), np.column_stack([columns, offset]))


# Name: (channel count, conversion). Each family has an 8-bit and a 16-bit encoding.
# OpenCV names a Bayer pattern by its second row and column, and ROS by its first.
_ENCODING_FAMILIES: dict[str, tuple[int, Callable[[Pixels], Pixels]]] = {
    'mono': (1, np.asarray),
    'bgr': (3, np.asarray),
    'rgb': (3, _make_color_converter(cv2.COLOR_RGB2BGR)),
    'bgra': (4, _make_color_converter(cv2.COLOR_BGRA2BGR)),
    'rgba': (4, _make_color_converter(cv2.COLOR_RGBA2BGR)),
    'bayer_rggb': (1, partial(_demosaic, cv2.COLOR_BayerBG2BGR)),
    'bayer_bggr': (1, partial(_demosaic, cv2.COLOR_BayerRG2BGR)),
    'bayer_gbrg': (1, partial(_demosaic, cv2.COLOR_BayerGR2BGR)),
    'bayer_grbg': (1, partial(_demosaic, cv2.COLOR_BayerGB2BGR)),
}
# In GenICam, only the names that state a standard are limited-range.
_GENICAM_YUV_SPACES = {'ycbcr': _BT601_FULL_RANGE, 'ycbcr601_': _BT601, 'ycbcr709_': _BT709}
ENCODINGS = {
    **{
        f'{prefix}{suffix}': Encoding(8, channel_count, partial(convert, space, sample_order))
        for prefix, space in _GENICAM_YUV_SPACES.items()
        for suffix, channel_count, convert, sample_order in (
            ('422_8', 2, _convert_yuv422, 'yuyv'),
            ('422_8_cbycry', 2, _convert_yuv422, 'uyvy'),
            ('8', 3, _convert_yuv444, 'yuv'),
            ('8_cbycr', 3, _convert_yuv444, 'uyv'),
        )
    },
    **{
        f'{name}{bits}': Encoding(bits, *row)
        for name, row in _ENCODING_FAMILIES.items()
        for bits in (8, 16)
    },
    'rgb8': Encoding(8, 3, outputs_rgb=True),  # Also published as rgb8, so no swap is needed.
    'uyvy': Encoding(8, 2, partial(_convert_packed_yuv, cv2.COLOR_YUV2BGR_UYVY)),
    'yuyv': Encoding(8, 2, partial(_convert_packed_yuv, cv2.COLOR_YUV2BGR_YUY2)),
    'nv12': Encoding(8, 1, partial(_convert_yuv420, cv2.COLOR_YUV2BGR_NV12), chroma_subsampling=2),
    'nv21': Encoding(8, 1, partial(_convert_yuv420, cv2.COLOR_YUV2BGR_NV21), chroma_subsampling=2),
    'nv24': Encoding(8, 1, partial(_convert_yuv444, _BT601, 'yuv'), chroma_subsampling=1),
}
ENCODING_ALIASES = {
    '8uc1': 'mono8',
    '8uc3': 'bgr8',
    '8uc4': 'bgra8',
    '16uc3': 'bgr16',
    '16uc4': 'bgra16',
    'yuv422': 'uyvy',
    'yuv422_yuy2': 'yuyv',
    # GenICam names. Those that end in `packed` are from GigE Vision 1.
    **dict.fromkeys(('yuv422_8', 'yuv422_yuyv_packed'), 'ycbcr422_8'),
    **dict.fromkeys(('yuv422_8_uyvy', 'yuv422packed'), 'ycbcr422_8_cbycry'),
    **dict.fromkeys(('yuv8_uyv', 'yuv444packed'), 'ycbcr8_cbycr'),
}
DEPTH_ENCODINGS = frozenset({'16uc1', '32fc1'})
# GenICam names a Bayer pattern by its first row.
_GENICAM_FAMILIES = {
    'bayerrg': 'bayer_rggb',
    'bayerbg': 'bayer_bggr',
    'bayergb': 'bayer_gbrg',
    'bayergr': 'bayer_grbg',
}
_GENICAM_NAME = re.compile(r'(?P<family>[a-z_]+)(?P<bits>8|10|12|14|16)(?P<suffix>_?packed|p)?')


def look_up_encoding(name: str) -> Encoding:
    """Return the entry for an `Image.encoding`, or raise InputError."""
    if encoding := find_encoding(name):
        return encoding
    key = name.strip().lower()
    if key in DEPTH_ENCODINGS or key.startswith('coord3d'):
        raise InputError(f'encoding {name!r:.60} is depth data; choose a color topic')
    if (match := _GENICAM_NAME.fullmatch(key)) and find_encoding(key[: match.end('bits')]):
        raise InputError(
            f'encoding {name!r:.60} is bit-packed, which is not supported; '
            f"set the camera's pixel format to {name.strip()[: match.end('bits')]}"
        )
    raise InputError(
        f'encoding {name!r:.60} is not supported; set the driver to rgb8, bgr8, mono8, Bayer or YUV'
    )


def find_encoding(name: str) -> Encoding | None:
    """Return the entry for a ROS or GenICam encoding name, ignoring case."""
    key = name.strip().lower()
    return ENCODINGS.get(ENCODING_ALIASES.get(key, key)) or _find_genicam_encoding(key)


def _find_genicam_encoding(key: str) -> Encoding | None:
    if not (match := _GENICAM_NAME.fullmatch(key)):
        return None
    family = _GENICAM_FAMILIES.get(match['family'], match['family'])
    if family not in _ENCODING_FAMILIES:
        return None
    bits = int(match['bits'])
    encoding = ENCODINGS[f'{family}{8 if bits == 8 else 16}']
    # In RGB12Packed, `Packed` means interleaved. In Mono12Packed and RGB12p, samples share bytes.
    if match['suffix'] == 'p' or (match['suffix'] and encoding.channels == 1):
        return None
    # A 16-bit format states only the container: cameras also put fewer bits in it.
    return encoding if bits == encoding.bits else replace(encoding, bit_depth=bits)


def get_output_encoding(image: ImageBuffer) -> str:
    """Return the `Image.encoding` of `image` after conversion to 8 bits."""
    return 'mono8' if image.is_mono else 'bgr8' if image.bgr else 'rgb8'
