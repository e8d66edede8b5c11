"""User data, telemetry and projections. FFmpeg's demuxers are the independent readers."""

import random
import struct
import zlib

import av
import pytest
from offline.video_helpers import MS, RecordingProgress, decode_frames, get_frame_index, write_clip

from cmnet_ros.errors import InputError
from cmnet_ros.offline.job import Job
from cmnet_ros.offline.videos import enhance_video
from cmnet_ros.settings.definitions import Settings

SAMPLE_ENTRY_PATH = b'moov', b'trak', b'mdia', b'minf', b'stbl', b'stsd', b'avc1'
POSE = 30 << 16, -10 << 16, 5 << 15
RTMD_SAMPLE = bytes(13) + bytes([1, 2, 3, 0, 4]) + b'gyroscope'


def pack_box(box_type, *payloads):
    payload = b''.join(payloads)
    return struct.pack('!I4s', 8 + len(payload), box_type) + payload


def append_boxes(path, parents, *boxes):
    """Append `boxes` to the innermost of `parents`, in a file whose `moov` follows `mdat`."""
    content = bytearray(path.read_bytes())
    added = b''.join(boxes)
    offset = 0
    for box_type in parents:
        offset = content.index(box_type, offset) - 4
        [size] = struct.unpack_from('!I', content, offset)
        struct.pack_into('!I', content, offset, size + len(added))
    content[offset + size : offset + size] = added
    path.write_bytes(content)


def pack_spherical_v2(projection_box):
    pose = pack_box(b'prhd', struct.pack('!4x3i', *POSE))
    header = pack_box(b'svhd', bytes(5))
    return pack_box(b'sv3d', header, pack_box(b'proj', pose, projection_box))


STEREO_BOX = pack_box(b'st3d', bytes(4), b'\1')
TILED_BOX = pack_spherical_v2(pack_box(b'equi', struct.pack('!4x4I', 1, 2, 1 << 30, 1 << 29)))
CUBEMAP_BOX = pack_spherical_v2(pack_box(b'cbmp', struct.pack('!8xI', 2)))
V1_BOX = pack_box(
    b'uuid',
    bytes.fromhex('ffcc8263f8554a938814587a02521fdd'),
    b'<GSpherical:Spherical>true</GSpherical:Spherical><GSpherical:Stitched>true'
    b'</GSpherical:Stitched><GSpherical:StitchingSoftware>a</GSpherical:StitchingSoftware>'
    b'<GSpherical:ProjectionType>equirectangular</GSpherical:ProjectionType>'
    b'<GSpherical:StereoMode>left-right</GSpherical:StereoMode>',
)
PROJECTIONS = {
    'v1': ((b'moov', b'trak'), V1_BOX),
    'tiled': (SAMPLE_ENTRY_PATH, STEREO_BOX, TILED_BOX),
    'cubemap': (SAMPLE_ENTRY_PATH, CUBEMAP_BOX),
}
GPMF_BOX = pack_box(b'GPMF', b'DEVC\0\1\0\x0cMINFc\1\0\4HERO')
LOCATION_BOX = pack_box(b'\xa9xyz', b'\0\x12\x15\xc7+10.5000-030.2500/')


def copy_video(source, name, compare=False):
    target = source.with_name(name)
    progress = RecordingProgress()
    enhance_video(source, target, Job(Settings(enabled=False), compare=compare), progress)
    if not compare:
        assert [get_frame_index(frame) for frame in decode_frames(target)] == [0, 1, 2]
    return target, progress.warnings


def read_projection(path):
    frame = decode_frames(path)[0]
    side_data = {name: frame.side_data.get(name) for name in ('SPHERICAL', 'STEREO3D')}
    return {name: bytes(value) for name, value in side_data.items() if value is not None}


@pytest.mark.parametrize('suffix', ['.mp4', '.mov'])
def test_user_data_is_copied_byte_for_byte_and_each_tag_is_read_once(tmp_path, suffix):
    def add_chapter(container, _):
        chapter = {'id': 0, 'start': 0, 'end': 120, 'time_base': MS}
        container.set_chapters([chapter | {'metadata': {'title': 'Descent'}}])

    source = write_clip(tmp_path / 'a.mp4', 3, prepare=add_chapter)
    quicktime_tags = pack_box(
        b'meta',
        pack_box(b'hdlr', bytes(8), b'mdta', bytes(14)),
        pack_box(b'keys', struct.pack('!4xI', 1), pack_box(b'mdta', b'com.apple.quicktime.model')),
        pack_box(b'ilst', pack_box(b'\0\0\0\1', pack_box(b'data', b'\0\0\0\1\0\0\0\0Phone'))),
    )
    lens_box = pack_box(b'udta', pack_box(b'LENS', b'wide'))
    xmp_box = pack_box(b'uuid', bytes.fromhex('be7acfcb97a942e89c71999491e3afac'), b'<x:xmpmeta/>')
    xml_box = pack_box(b'xml ', bytes(4), b'<Device modelName="A7"/>')
    sony_box = pack_box(b'meta', bytes(4), xml_box, pack_box(b'iloc', bytes(8)))
    append_boxes(source, (b'moov', b'udta'), LOCATION_BOX, GPMF_BOX, pack_box(b'thmb', b'old'))
    append_boxes(source, (b'moov', b'trak'), lens_box)
    append_boxes(source, (b'moov',), quicktime_tags)
    source.write_bytes(source.read_bytes() + xmp_box + sony_box)
    target, warnings = copy_video(source, f'out{suffix}')
    content = target.read_bytes()
    for box in LOCATION_BOX, GPMF_BOX, lens_box, quicktime_tags, xmp_box, xml_box:
        assert content.count(box) == 1
    assert not any(stale in content for stale in (b'thmb', b'iloc', b'padding'))
    assert warnings == []
    with av.open(str(target)) as container:
        assert container.metadata['location'] == '+10.5000-030.2500/'
        assert container.metadata['com.apple.quicktime.model'] == 'Phone'
        assert [chapter['metadata']['title'] for chapter in container.chapters()] == ['Descent']
    assert 'GPMF' in copy_video(source, 'out.mkv')[1][0]


@pytest.mark.parametrize('suffix', ['.mp4', '.mov', '.mkv'])
def test_sony_timecode_and_telemetry_are_kept(tmp_path, suffix):
    def add_data_track(container, _):
        stream = container.add_data_stream('bin_data')
        stream.time_base = MS
        packet = av.Packet(RTMD_SAMPLE)
        packet.stream = stream
        packet.pts = packet.dts = 0
        packet.time_base = MS
        return [packet]

    source = write_clip(tmp_path / 'a.mp4', 3, prepare=add_data_track)
    source.write_bytes(source.read_bytes().replace(b'gpmd', b'rtmd'))
    target, warnings = copy_video(source, f'out{suffix}')
    with av.open(str(target)) as container:
        tags = {key.lower(): value for key, value in container.streams[0].metadata.items()}
        assert tags['timecode'] == '01:02:03:04'
        if suffix == '.mkv':
            assert warnings == [f'{source}: track 1 (rtmd) is unsupported in the output; omitted']
        else:
            assert container.streams[1].metadata['timecode'] == '01:02:03:04'
            assert (bytes(next(container.demux(data=0))), warnings) == (RTMD_SAMPLE, [])


@pytest.mark.parametrize('projection', PROJECTIONS)
def test_the_projection_survives_every_change_of_container(tmp_path, projection):
    path = write_clip(tmp_path / 'a.mp4', 3, audio_tracks=[('aac', 48000, 'mono')])
    append_boxes(path, *PROJECTIONS[projection])
    expected = read_projection(path)
    assert len(expected) == (1 if projection == 'cubemap' else 2)
    for name in '1.mov', '2.mkv', '3.mkv', '4.mp4':
        path, warnings = copy_video(path, name)
        assert (read_projection(path), warnings) == (expected, [])
        with av.open(str(path)) as container:
            assert container.streams[0].sample_aspect_ratio == 1
            assert 'title' not in container.streams[0].metadata


def test_the_matroska_tracks_element_keeps_a_valid_checksum(tmp_path):
    source = write_clip(tmp_path / 'a.mp4', 3)
    append_boxes(source, *PROJECTIONS['cubemap'])
    content = copy_video(source, 'out.mkv')[0].read_bytes()
    tracks = content.rpartition(bytes.fromhex('1654ae6b'))[2]
    size, crc_header, crc = struct.unpack_from('!H2s4s', tracks)
    assert crc_header == b'\xbf\x84'
    assert zlib.crc32(tracks[8 : 2 + size % 0x4000]) == int.from_bytes(crc, 'little')


@pytest.mark.parametrize('suffix', ['.mp4', '.mkv'])
@pytest.mark.parametrize('projection', ['v1', 'tiled'])
def test_a_comparison_has_no_projection(tmp_path, projection, suffix):
    source = write_clip(tmp_path / 'a.mp4', 3)
    append_boxes(source, *PROJECTIONS[projection])
    target, [warning] = copy_video(source, f'out{suffix}', compare=True)
    assert read_projection(target) == {}
    assert 'spherical and stereo tags are invalid' in warning


def test_matroska_attachments_are_copied(tmp_path):
    def attach_log(container, _):
        container.add_attachment('dive.log', 'text/plain', b'depth 12 m')

    target, warnings = copy_video(write_clip(tmp_path / 'a.mkv', 3, prepare=attach_log), 'out.mkv')
    with av.open(str(target)) as container:
        assert (container.streams.attachments[0].data, warnings) == (b'depth 12 m', [])


def test_corrupt_metadata_boxes_give_a_playable_video_or_an_input_error(tmp_path):
    source = write_clip(tmp_path / 'a.mp4', 3, muxer={'movflags': 'use_metadata_tags'})
    append_boxes(source, (b'moov', b'udta'), LOCATION_BOX, GPMF_BOX)
    original = source.read_bytes()
    rng = random.Random(0)
    playable_count = 0
    for _ in range(16):
        content = bytearray(original)
        content[rng.randrange(original.index(b'udta') - 4, len(content))] = rng.choice([0, 1, 127])
        source.write_bytes(content)
        try:
            copy_video(source, 'out.mp4')
        except InputError:
            continue
        playable_count += 1
    assert playable_count > 8
