"""Read and write HEIF files, such as the HEIC photos of phones."""

from dataclasses import replace
from typing import BinaryIO

import numpy as np

from cmnet_ros.media.image import Size
from cmnet_ros.media.images.exif import EXIF_PREFIX, Exif
from cmnet_ros.media.images.image_file import (
    ImageFile,
    ImageMetadata,
    check_image_size,
    unpremultiply_alpha,
)
from cmnet_ros.media.images.xmp import APPENDED_CONTENT_PROPERTIES, UPRIGHT_PROPERTIES, edit_xmp

_MODES_BY_CHANNEL_COUNT = {1: 'L', 2: 'LA', 3: 'RGB', 4: 'RGBA'}
_QUALITY = 80


def read_heif(file: BinaryIO) -> ImageFile:
    """Read the primary image. libheif rotates it upright, so the orientation tags are reset."""
    import pillow_heif  # Loads libheif, which the other formats do not need.

    heif = pillow_heif.open_heif(file, convert_hdr_to_8bit=False)
    check_image_size(Size(*heif.size))
    info = heif.info
    samples = np.array(heif)
    if samples.dtype == np.uint16:
        # The samples are left-aligned. Repeating their high bits extends them to the full range.
        samples |= samples >> info['bit_depth']
    exif = Exif((info.get('exif') or b'').removeprefix(EXIF_PREFIX))
    exif = exif.reset_orientation(Size(*heif.size))
    source_xmp = info.get('xmp') or b''
    xmp = edit_xmp(source_xmp, APPENDED_CONTENT_PROPERTIES)
    auxiliary_types = ' '.join(info.get('aux', ()))
    omissions = {
        'the HDR gain map': 'gainmap' in auxiliary_types,
        'the depth map': info.get('depth_images'),
        'the segmentation mattes': 'matte' in auxiliary_types,
        'the motion clip or other appended data': xmp != source_xmp,
        'the additional images of this HEIF': len(heif) > 1,
    }
    nclx = info.get('nclx_profile')
    metadata = ImageMetadata(
        exif,
        edit_xmp(xmp, UPRIGHT_PROPERTIES),
        info.get('icc_profile', b''),
        exif.dpi,
        cicp=(nclx['color_primaries'], nclx['transfer_characteristics']) if nclx else None,
    )
    image_file = ImageFile.from_samples(samples, metadata)
    if heif.premultiplied_alpha and image_file.alpha is not None:
        colors = unpremultiply_alpha(np.atleast_3d(image_file.image.pixels), image_file.alpha)
        image_file = ImageFile.from_samples(np.dstack([colors, image_file.alpha]), metadata)
    omitted = tuple(name for name, is_omitted in omissions.items() if is_omitted)
    return replace(image_file, omitted_content=omitted)


def write_heif(image_file: ImageFile, file: BinaryIO) -> None:
    """Encode as HEVC, with 10 bits for 16-bit samples."""
    import pillow_heif

    samples = np.atleast_3d(image_file.to_samples())
    mode = _MODES_BY_CHANNEL_COUNT[samples.shape[2]] + (';16' if samples.itemsize == 2 else '')
    metadata = image_file.metadata
    pillow_heif.encode(
        mode,
        image_file.image.size,
        samples.tobytes(),
        file,
        quality=_QUALITY,
        enc_params={'preset': 'veryfast'},
        exif=EXIF_PREFIX + metadata.exif.data if metadata.exif.data else None,
        xmp=metadata.xmp or None,
        icc_profile=metadata.icc or None,
    )
