import struct

import pytest
from offline.image_helpers import run_image_job, write_with_pillow
from offline.video_helpers import RecordingProgress
from PIL.PngImagePlugin import PngInfo

CAPTION = b'Transect 4'
PHOTOSHOP_PAYLOAD = b'Photoshop 3.0\x008BIM\4\4\0\0\0\0\0\x0f\x1c\2x\0\x0a' + CAPTION + b'\0'
IPTC_SEGMENT = struct.pack('>2H', 0xFFED, len(PHOTOSHOP_PAYLOAD) + 2) + PHOTOSHOP_PAYLOAD
PNG_TEXT = PngInfo()
PNG_TEXT.add_text('Description', CAPTION)


@pytest.mark.parametrize('suffix', ['.jpg', '.png', '.tif'])
@pytest.mark.parametrize(
    ('name', 'options', 'description'),
    [
        ('a.jpg', {'extra': IPTC_SEGMENT}, 'the IPTC and Photoshop data; JPEG keeps it'),
        ('a.jpg', {'comment': CAPTION}, 'the comment; JPEG keeps it'),
        ('a.png', {'pnginfo': PNG_TEXT}, 'the PNG text; PNG keeps it'),
    ],
)
def test_caption_is_kept_or_named_in_a_warning(tmp_path, name, options, description, suffix):
    source = write_with_pillow(tmp_path / name, **options)
    progress = RecordingProgress()
    target = run_image_job(source, suffix, progress=progress)
    is_kept = suffix == source.suffix
    assert (CAPTION in target.read_bytes()) == is_kept
    warning = f'{source}: the output leaves out {description}'
    assert progress.warnings == ([] if is_kept else [warning])
