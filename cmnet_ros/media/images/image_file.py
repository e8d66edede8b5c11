"""The format-independent representation of an image file: pixels, alpha and metadata."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageCms

from cmnet_ros.common.arrays import Pixels
from cmnet_ros.media.image import ImageBuffer, Size
from cmnet_ros.media.images import color_profiles
from cmnet_ros.media.images.exif import Dpi, Exif
from cmnet_ros.media.images.jpeg_trailer import JpegTrailer
from cmnet_ros.media.images.xmp import APPENDED_CONTENT_PROPERTIES, SRGB_PROPERTIES, edit_xmp
from cmnet_ros.media.video.color_conversion import SrgbConversion

PNG_COLOR_CHUNKS = b'gAMA', b'cHRM', b'sRGB', b'cICP'
PNG_TEXT_CHUNKS = b'tEXt', b'zTXt', b'iTXt'

_JPEG_ANNOTATIONS = {0xED: 'the IPTC and Photoshop data', 0xFE: 'the comment'}
# cv2.flip codes by EXIF orientation. Orientations 5 to 8 are transposed before the flip.
_FLIP_CODES: dict[float, int] = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}
_FILL_SIZE = Size(256, 256)


class StorageOptions(NamedTuple):
    """Encoder settings that match the source. The defaults apply when the format changes."""

    jpeg_quality: int = 95
    jpeg_subsampling: str = '444'
    tiff_compressed: bool = True
    alpha_is_opacity: bool = True
    """False if the alpha channel holds an unspecified TIFF extra sample, such as infrared."""


@dataclass(frozen=True)
class ImageMetadata:
    """File metadata. The `jpeg_` and `png_` fields are lost when the format changes."""

    exif: Exif = field(default_factory=Exif)
    xmp: bytes = b''
    icc: bytes = b''
    dpi: Dpi | None = None
    jpeg_segments: tuple[tuple[int, bytes], ...] = ()
    png_chunks: tuple[tuple[bytes, bytes], ...] = ()
    jpeg_trailer: JpegTrailer = field(default_factory=JpegTrailer)
    implied_icc: bytes = b''
    """The profile that PNG's sRGB, cHRM and gAMA chunks describe. `icc` takes precedence."""
    cicp: tuple[int, int] | None = None
    """The ITU-T H.273 primaries and transfer function, which take precedence over a profile."""
    is_narrow_range: bool = False
    """Whether `cicp` puts black and white at 16 and 235, times 256 for 16-bit samples."""

    @cached_property
    def srgb_converter(self) -> Callable[[Pixels], Pixels] | None:
        """A function that converts mono or RGB pixels into uint16 sRGB. None if they are sRGB."""
        if self.cicp:
            conversion = SrgbConversion.from_code_points(*self.cicp)
            if not self.is_narrow_range:
                return conversion.convert_pixels if conversion else None
            if conversion:
                return lambda pixels: conversion.convert_pixels(_expand_narrow_range(pixels))
            return _expand_narrow_range
        profile = self.icc or self.implied_icc
        if not profile and self.exif.is_adobe_rgb:
            profile = color_profiles.build_adobe_rgb_profile()
        if color_profiles.needs_conversion(profile):
            return partial(color_profiles.convert_to_srgb, profile=profile)
        return None

    def describe_lost_annotations(self, format_name: str) -> list[str]:
        """Name the captions and comments that a file in the format `format_name` cannot keep."""
        descriptions = []
        if format_name != 'JPEG':
            markers = dict(self.jpeg_segments)
            descriptions += [
                f'{name}; JPEG keeps it'
                for marker, name in _JPEG_ANNOTATIONS.items()
                if marker in markers
            ]
        if format_name != 'PNG' and any(name in PNG_TEXT_CHUNKS for name, _ in self.png_chunks):
            descriptions.append('the PNG text; PNG keeps it')
        return descriptions

    def declare_srgb(self, is_mono: bool) -> 'ImageMetadata':
        """Return the metadata for pixels that `ImageFile.convert_to_srgb` has converted."""
        if not self.srgb_converter and not color_profiles.needs_conversion(self.icc):
            return self
        return replace(
            self,
            exif=self.exif.declare_srgb(),
            xmp=edit_xmp(self.xmp, SRGB_PROPERTIES),
            icc=color_profiles.build_srgb_profile(is_mono),
            implied_icc=b'',
            cicp=None,
            is_narrow_range=False,
            png_chunks=tuple(item for item in self.png_chunks if item[0] not in PNG_COLOR_CHUNKS),
        )


@dataclass(frozen=True)
class ImageFile:
    """A decoded file. Pixels keep their stored orientation, so bounding boxes stay valid."""

    image: ImageBuffer
    alpha: Pixels | None = None
    """Straight (not premultiplied) alpha of shape (H, W), with the dtype of `image`."""
    metadata: ImageMetadata = field(default_factory=ImageMetadata)
    storage_options: StorageOptions = field(default_factory=StorageOptions)
    omitted_content: tuple[str, ...] = ()
    """Descriptions of the source's content that is not preserved."""

    @classmethod
    def from_samples(cls, samples: Pixels, metadata: ImageMetadata) -> 'ImageFile':
        """Split interleaved gray, gray-alpha, RGB or RGBA samples into image and alpha."""
        samples = np.atleast_3d(samples)
        channel_count = samples.shape[2]
        colors = samples[..., 0] if channel_count < 3 else samples[..., :3]
        alpha = None if channel_count % 2 else np.ascontiguousarray(samples[..., -1])
        return cls(ImageBuffer(np.ascontiguousarray(colors)), alpha, metadata)

    def to_samples(self) -> Pixels:
        """Interleave image and alpha: the inverse of `from_samples`."""
        colors = self.image.rgb
        return colors if self.alpha is None else np.dstack([colors, self.alpha])

    def orient_image(self, image: ImageBuffer) -> ImageBuffer:
        """Apply this file's EXIF orientation to `image`."""
        orientation = self.metadata.exif.orientation
        pixels = image.pixels
        if orientation in (5, 6, 7, 8):
            pixels = cv2.transpose(pixels)
        if orientation in _FLIP_CODES:
            pixels = cv2.flip(pixels, _FLIP_CODES[orientation])
        return ImageBuffer(np.ascontiguousarray(pixels), image.bgr)

    def convert_to_srgb(self, image: ImageBuffer) -> ImageBuffer:
        """Convert `image` from this file's color space. If that is not sRGB, it gets 16 bits."""
        convert = self.metadata.srgb_converter
        return ImageBuffer(convert(image.rgb)) if convert else image

    def remove_jpeg_trailer(self) -> 'ImageFile':
        """Omit the data after a JPEG's primary image, and the XMP properties that refer to it."""
        metadata = self.metadata
        if not metadata.jpeg_trailer.data:
            return self
        xmp = edit_xmp(metadata.xmp, APPENDED_CONTENT_PROPERTIES)
        names = metadata.jpeg_trailer.describe_content(metadata.xmp)
        return replace(
            self,
            metadata=replace(metadata, xmp=xmp, jpeg_trailer=JpegTrailer()),
            omitted_content=(*self.omitted_content, *(f'{name}; JPEG keeps it' for name in names)),
        )

    def fill_masked_pixels(self) -> ImageBuffer:
        """Return the image with transparent and nodata pixels set to the nearest valid color."""
        if self._mask is None or (small_mask := _resize_nearest(self._mask, _FILL_SIZE)).all():
            return self.image
        pixels = self.image.pixels
        _, nearest_labels = cv2.distanceTransformWithLabels(
            small_mask, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
        )
        fill = _resize_nearest(pixels, _FILL_SIZE)[small_mask == 0][nearest_labels - 1]
        filled = cv2.copyTo(_resize_nearest(fill, self.image.size), self._mask, pixels.copy())
        return ImageBuffer(filled, self.image.bgr)

    def replace_image(self, image: ImageBuffer) -> 'ImageFile':
        """Return a copy with the enhanced `image`, restoring the masked pixels of the source.

        `image` may be smaller than the source, and is modified in place.
        """
        size = image.size
        pixels = image.pixels
        alpha = self.alpha
        if alpha is not None:
            alpha = ImageBuffer(alpha).resize_to_max_width(size.width).pixels
        if (no_data := self._no_data_value) is not None:
            # A valid pixel that equals the nodata value would be treated as missing.
            pixels[pixels == no_data] = no_data - 1 if no_data else 1
        if self._mask is not None:
            mask = _resize_nearest(self._mask, size)
            if alpha is not None and no_data is None:
                mask &= alpha == 0
            pixels = cv2.copyTo(_resize_nearest(self.image.pixels, size), mask, pixels)
        exif = self.metadata.exif.remove_thumbnail().rescale_tags(self.image.size, size)
        metadata = replace(self.metadata, exif=exif)
        return replace(self, image=ImageBuffer(pixels, image.bgr), alpha=alpha, metadata=metadata)

    @cached_property
    def _no_data_value(self) -> int | None:
        value = self.metadata.exif.no_data
        is_in_range = value is not None and 0 <= value <= np.iinfo(self.image.pixels.dtype).max
        return int(value or 0) if is_in_range else None

    @cached_property
    def _mask(self) -> Pixels | None:
        """1 for transparent and nodata pixels. None if no pixel or every pixel is masked."""
        mask = np.False_
        if self.alpha is not None and self.storage_options.alpha_is_opacity:
            mask = self.alpha == 0
        if self._no_data_value is not None:
            mask = mask | (np.atleast_3d(self.image.pixels) == self._no_data_value).all(axis=2)
        return np.asarray(mask).view(np.uint8) if mask.any() and not mask.all() else None


def check_image_size(size: Size) -> None:
    size.require_valid('split it into tiles, and enhance their directory with --consistent')


def cmyk_to_rgb(cmyk: Pixels, icc: bytes) -> Pixels:
    """Convert to sRGB. With a CMYK profile in `icc`, the result has 8 bits."""
    if icc[16:20] != b'CMYK':
        inverted = np.invert(cmyk)
        inverted_black = np.repeat(inverted[..., 3:], 3, axis=2)
        return cv2.multiply(inverted[..., :3], inverted_black, scale=1 / np.iinfo(cmyk.dtype).max)
    cmyk8 = ImageBuffer(cmyk).to_uint8()
    image = Image.frombytes('CMYK', cmyk8.size, cmyk8.pixels.tobytes())
    srgb_profile = ImageCms.createProfile('sRGB')
    rgb = ImageCms.profileToProfile(image, io.BytesIO(icc), srgb_profile, outputMode='RGB')
    return np.asarray(rgb)


def unpremultiply_alpha(colors: Pixels, alpha: Pixels) -> Pixels:
    """Divide (H, W, C) `colors` by (H, W) `alpha`."""
    max_value = np.iinfo(colors.dtype).max
    gain = np.float32(max_value) / np.maximum(alpha, 1, dtype=np.float32)
    return np.minimum(colors * gain[..., None] + 0.5, max_value).astype(colors.dtype)


def _expand_narrow_range(pixels: Pixels) -> Pixels:
    """Return full-range uint16 pixels, clipping the samples below black and above white."""
    level = 1 if pixels.dtype == np.uint8 else 256
    gain = 0xFFFF / ((235 - 16) * level)
    return cv2.addWeighted(pixels, gain, pixels, 0, -16 * level * gain, dtype=cv2.CV_16U)


def _resize_nearest(pixels: Pixels, size: Size) -> Pixels:
    """Resize without interpolation, so that masked colors do not bleed into valid pixels."""
    return cv2.resize(pixels, size, interpolation=cv2.INTER_NEAREST)
