import numpy as np
import pytest
from offline.image_helpers import RGB, make_image_job, run_image_job, write_with_pillow
from offline.video_helpers import RecordingProgress
from PIL import Image, MpoImagePlugin

from cmnet_ros.media.images.formats import read_image_file

CLIP = b'\0\0\0\x18ftypmp42' + b'\xff\xd9\xff\xda clip' * 10
CONTAINER_XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="rdf"><rdf:Description '
    'xmlns:C="http://ns.google.com/photos/1.0/container/" xmlns:dc="dc" '
    'xmlns:G="http://ns.google.com/photos/1.0/camera/" '
    'xmlns:h="http://ns.adobe.com/hdr-gain-map/1.0/" h:Version="1.0" G:MotionPhoto="1">'
    '<dc:title>récif</dc:title><C:Directory><C:Item/></C:Directory>'
    '</rdf:Description></rdf:RDF></x:xmpmeta>'
)


def write_motion_photo_with_gain_map(path, **options):
    gain_map = Image.fromarray(RGB[::2, ::2, 1])
    options |= {'format': 'MPO', 'save_all': True, 'append_images': [gain_map]}
    write_with_pillow(path, xmp=CONTAINER_XMP.encode(), **options)
    path.write_bytes(path.read_bytes() + CLIP)
    return path


def read_second_mpf_image(path):
    with MpoImagePlugin.MpoImageFile(path) as image:
        image.seek(1)
        return np.array(image)


@pytest.mark.parametrize('options', [{}, {'progressive': True}])
def test_gain_map_and_motion_clip_are_preserved(tmp_path, options):
    source = write_motion_photo_with_gain_map(tmp_path / 'a.jpg', **options)
    progress = RecordingProgress()
    target = run_image_job(source, job=make_image_job(output_width=64), progress=progress)
    assert not progress.warnings
    assert target.read_bytes().endswith(CLIP)
    assert CONTAINER_XMP.encode() in target.read_bytes()
    assert np.array_equal(read_second_mpf_image(target), read_second_mpf_image(source))


def test_other_formats_drop_the_xmp_pointers_with_a_warning(tmp_path):
    progress = RecordingProgress()
    source = write_motion_photo_with_gain_map(tmp_path / 'a.jpg')
    with Image.open(run_image_job(source, '.png', progress=progress)) as image:
        xmp = image.info['xmp'].decode()
    assert '<dc:title>récif</dc:title>' in xmp
    assert not any(name in xmp for name in ('h:Version', 'MotionPhoto', 'Directory'))
    gain_map_warning, clip_warning = progress.warnings
    assert 'gain map' in gain_map_warning
    assert 'motion clip' in clip_warning


def test_mpf_preview_is_removed_and_vendor_data_is_preserved(tmp_path):
    options = {'format': 'MPO', 'save_all': True, 'append_images': [Image.fromarray(RGB[::2])]}
    source = write_with_pillow(tmp_path / 'a.jpg', **options)
    data = bytearray(source.read_bytes())
    # Set the type of the second MPF entry to "large thumbnail".
    data[data.index(b'MPF\0') + 4 + 50 + 16 + 2] = 1
    source.write_bytes(data + b'vendor data')
    progress = RecordingProgress()
    output = run_image_job(source, progress=progress).read_bytes()
    assert (output.count(b'\xff\xd8'), output.count(b'MPF\0'), progress.warnings) == (1, 0, [])
    assert output.endswith(b'\xff\xd9vendor data')


def test_corrupt_mpf_index_does_not_prevent_reading(tmp_path):
    rng = np.random.default_rng(0)
    source = write_motion_photo_with_gain_map(tmp_path / 'a.jpg')
    original = source.read_bytes()
    for _ in range(100):
        data = np.frombuffer(original, np.uint8).copy()
        data[original.index(b'MPF\0') + rng.integers(4, 86, 3)] = rng.choice([0, 1, 7, 200], 3)
        source.write_bytes(data.tobytes())
        assert read_image_file(source).image.size == (96, 64)
