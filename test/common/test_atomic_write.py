import os
from pathlib import Path

import pytest

from cmnet_ros.common.atomic_write import (
    atomic_write,
    create_staging_directory,
    remove_staging_directories,
)


def write_directory(path, name, fail=False):
    with atomic_write(path) as staged_path:
        staged_path.mkdir()
        (staged_path / name).write_text(name)
        if fail:
            raise KeyboardInterrupt


def test_directory_replaces_existing_directory(tmp_path):
    write_directory(tmp_path / 'bag', 'old')
    write_directory(tmp_path / 'bag', 'new')
    assert sorted(tmp_path.rglob('*')) == [tmp_path / 'bag', tmp_path / 'bag/new']


def test_interrupted_write_keeps_existing_directory(tmp_path):
    write_directory(tmp_path / 'bag', 'old')
    with pytest.raises(KeyboardInterrupt):
        write_directory(tmp_path / 'bag', 'new', fail=True)
    assert sorted(tmp_path.rglob('*')) == [tmp_path / 'bag', tmp_path / 'bag/old']


def test_interrupted_rename_restores_existing_directory(tmp_path, monkeypatch):
    write_directory(tmp_path / 'bag', 'old')
    rename = Path.rename

    def interrupt_rename(path, target):
        if (path / 'new').exists():
            raise KeyboardInterrupt
        return rename(path, target)

    monkeypatch.setattr(Path, 'rename', interrupt_rename)
    with pytest.raises(KeyboardInterrupt):
        write_directory(tmp_path / 'bag', 'new')
    assert sorted(tmp_path.rglob('*')) == [tmp_path / 'bag', tmp_path / 'bag/old']


def test_file_does_not_replace_directory(tmp_path):
    write_directory(tmp_path / 'x.jpg', 'kept')
    with pytest.raises(IsADirectoryError), atomic_write(tmp_path / 'x.jpg') as staged_path:
        staged_path.write_text('image')
    assert (tmp_path / 'x.jpg/kept').exists()


def test_contents_are_flushed_before_rename(tmp_path, monkeypatch):
    bag = tmp_path / 'bag'
    existed_by_inode = {}
    monkeypatch.setattr(
        os, 'fsync', lambda fd: existed_by_inode.update({os.fstat(fd).st_ino: bag.exists()})
    )
    write_directory(bag, 'data')
    existed_at_fsync = [
        existed_by_inode[path.stat().st_ino] for path in (bag / 'data', bag, tmp_path)
    ]
    assert existed_at_fsync == [False, False, True]


def test_name_of_maximum_length_can_be_written(tmp_path):
    with atomic_write(tmp_path / ('x' * 255)) as staged_path:
        staged_path.write_text('content')
    assert (tmp_path / ('x' * 255)).read_text() == 'content'


def test_staging_cleanup_keeps_directories_of_other_paths(tmp_path):
    with (
        create_staging_directory(tmp_path / 'a.mp4') as stale,
        create_staging_directory(tmp_path / 'b.mp4') as active,
    ):
        remove_staging_directories([tmp_path / 'a.mp4'])
        assert (stale.exists(), active.exists()) == (False, True)
