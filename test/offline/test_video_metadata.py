import av
import pytest
from offline.video_helpers import MS, RecordingProgress, decode_frames, get_frame_index, write_clip

from cmnet_ros.offline.job import Job
from cmnet_ros.offline.videos import enhance_video
from cmnet_ros.settings.definitions import Settings

CREATION_TIME = '2024-05-06T07:08:09.000000Z'


def copy_video(source, suffix):
    target = source.with_name(f'out{suffix}')
    enhance_video(source, target, Job(Settings(enabled=False)), RecordingProgress())
    assert [get_frame_index(frame) for frame in decode_frames(target)] == [0, 1, 2]
    return target


@pytest.mark.parametrize('suffix', ['.mp4', '.mov', '.mkv'])
def test_creation_time_is_written_once_though_the_source_holds_it_twice(tmp_path, suffix):
    tags = {'make': 'GoPro', 'creation_time': CREATION_TIME, 'firmware': 'H22'}
    source = write_clip(
        tmp_path / 'a.mp4',
        3,
        prepare=lambda container, _: container.metadata.update(tags),
        muxer={'movflags': 'use_metadata_tags'},
    )
    target = copy_video(source, suffix)
    with av.open(str(target)) as container:
        assert {
            key.lower(): value for key, value in container.metadata.items()
        }.items() >= tags.items()
    assert b'creation_time' not in target.read_bytes()


@pytest.mark.parametrize('suffix', ['.mp4', '.mkv'])
def test_metadata_that_is_not_utf_8_is_copied_with_replacement_characters(tmp_path, suffix):
    def add_titles(container, video):
        chapter = {'id': 1, 'start': 0, 'end': 120, 'time_base': MS}
        container.set_chapters([chapter | {'metadata': {'title': 'Xpave'}}])
        for owner in container, video, container.streams.audio[0]:
            owner.metadata['title'] = 'Xpave'

    source = write_clip(
        tmp_path / 'a.mkv', 3, audio_tracks=[('aac', 48000, 'mono')], prepare=add_titles
    )
    source.write_bytes(source.read_bytes().replace(b'Xpave', 'Épave'.encode('latin-1')))
    target = copy_video(source, suffix)
    with av.open(str(target)) as container:
        assert container.metadata['title'] == '\ufffdpave'
        assert container.chapters()[0]['metadata'] == {'title': '\ufffdpave'}
    assert 'Épave'.encode('latin-1') not in target.read_bytes()
