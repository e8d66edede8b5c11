"""Decode and encode CompressedImage fields, following image_transport's conventions."""

from dataclasses import dataclass

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.errors import InputError
from cmnet_ros.media import codecs
from cmnet_ros.media.codecs import JPEG, PNG, TIFF, Codec, translate_decode_errors
from cmnet_ros.media.image import ByteArray, ImageBuffer, Size
from cmnet_ros.media.messages.encodings import DEPTH_ENCODINGS, find_encoding, get_output_encoding

_SIGNATURE_BYTES = 4
_CORRUPT_DATA_HINT = 'check the camera and its connection'


def encode_compressed_fields(image: ImageBuffer, quality: int) -> tuple[str, bytes]:
    """Return the `format` and `data` fields that image_transport would publish for `image`."""
    stored_encoding = 'mono8' if image.is_mono else 'bgr8'
    format_field = f'{get_output_encoding(image)}; jpeg compressed {stored_encoding}'
    return format_field, codecs.encode_jpeg(image, quality)


@dataclass(frozen=True)
class CompressedFrame:
    """A CompressedImage whose codec header is parsed, but whose pixels are not yet decoded."""

    size: Size
    data: ByteArray
    codec: Codec
    stored_encoding: str
    """The encoding of the array that the publisher passed to OpenCV, or '' if unspecified."""
    declared_bit_depth: int | None

    @classmethod
    def from_message_fields(cls, format_field: str, data: ByteArray) -> 'CompressedFrame':
        codec = _detect_codec(format_field, data)
        with translate_decode_errors(codec.name, _CORRUPT_DATA_HINT):
            size = codec.read_size(data).require_valid()
        original = find_encoding(format_field.partition(';')[0])
        bit_depth = original.bit_depth if original else None
        return cls(size, data, codec, _parse_stored_encoding(format_field, codec), bit_depth)

    def read_planes(self) -> list[Pixels]:
        # OpenCV's encoder assumes BGR, so an RGB array was stored with red and blue swapped.
        channel_order = 'rgb' if self.stored_encoding.startswith('rgb') else 'bgr'
        with translate_decode_errors(self.codec.name, _CORRUPT_DATA_HINT):
            pixels = self.codec.read_pixels(self.data, channel_order)
            if (decoded_size := ImageBuffer(pixels).size) != self.size:
                raise ValueError(f'expected size {self.size} from the header, got {decoded_size}')
        return [pixels]

    def convert_planes(self, planes: list[Pixels]) -> ImageBuffer:
        [pixels] = planes
        is_mosaic = pixels.ndim == 2 and self.stored_encoding.startswith('bayer')
        if is_mosaic and (encoding := find_encoding(self.stored_encoding)):
            pixels = encoding.convert(pixels)
        return ImageBuffer(pixels, bgr=pixels.ndim == 3)


def _detect_codec(format_field: str, data: ByteArray) -> Codec:
    """Detect the codec by signature, because drivers fill in `format` inconsistently."""
    text = format_field.lower()
    if 'compresseddepth' in text or text.partition(';')[0].strip() in DEPTH_ENCODINGS:
        raise InputError(f'format {format_field!r:.60} is depth data; choose a color topic')
    if not len(data):
        raise InputError(
            f'a frame in format {format_field!r:.60} is empty; check the camera driver'
        )
    signature = data[:_SIGNATURE_BYTES].tobytes()
    for codec in JPEG, PNG, TIFF:
        if signature.startswith(codec.signatures):
            return codec
    raise InputError(
        f'the data in format {format_field!r:.60} is not a JPEG, PNG or TIFF image; '
        "choose the camera's raw topic, or republish this one as raw"
    )


def _parse_stored_encoding(format_field: str, codec: Codec) -> str:
    """Parse a `format` of the form `ORIGINAL; CODEC compressed [STORED]`."""
    original, separator, rest = (part.strip() for part in format_field.lower().partition(';'))
    suffix = rest.partition('compressed')[2].strip()
    if not separator:
        return ''
    if suffix.startswith(('bgr', 'bayer')):
        return suffix
    # The TIFF publisher does not convert. Older JPEG and PNG publishers converted color to RGB
    # without stating it in the suffix.
    if original.startswith(('rgb', 'bgr')) and (suffix or codec is not TIFF):
        return 'rgb8'
    return suffix or original
