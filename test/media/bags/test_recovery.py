import random
import shutil
import sqlite3
from contextlib import closing, suppress

import pytest
from mcap.reader import make_reader
from media.bags.bag_builders import (
    STORAGE_FORMATS,
    BagBuilder,
    get_storage_file,
    snapshot_directory,
)
from media.bags.bag_readers import get_recorded_messages, read_messages_and_warnings

from cmnet_ros.errors import InputError


def make_sonar_builder(storage_format, count, size):
    builder = BagBuilder(storage_format)
    for index in range(count):
        builder.add_sonar_ping(index, size)
    return builder


def count_complete_messages(builder, file):
    content = file.read_bytes()
    return sum(data in content for *_, data in builder.entries)


def truncate_file(file, length):
    file.write_bytes(file.read_bytes()[:length])


@pytest.mark.parametrize('storage_format', STORAGE_FORMATS)
@pytest.mark.parametrize('fraction', [0.3, 0.62, 0.9])
def test_a_truncated_file_yields_every_complete_message(tmp_path, storage_format, fraction):
    builder = make_sonar_builder(storage_format, 100, 1500)
    file = get_storage_file(bag := builder.write_bag(tmp_path))
    truncate_file(file, int(fraction * file.stat().st_size))
    complete_count = count_complete_messages(builder, file)
    messages, warning = read_messages_and_warnings(bag)
    # SQLite fills each page from its end, so up to 2 rows in a truncated page are lost.
    assert (
        complete_count - (2 if storage_format == 'sqlite3' else 0)
        <= len(messages)
        <= complete_count
        < 100
    )
    assert messages == get_recorded_messages(builder)[: len(messages)]
    assert f'{file.name} is truncated: recovered {len(messages)}' in warning
    assert f'up to {(len(messages) - 1) * 0.04:.1f} s' in warning


@pytest.mark.parametrize(
    ('storage_format', 'compression'),
    [('mcap', 'file'), ('sqlite3', 'file'), ('mcap', 'storage'), ('ros1', 'lz4'), ('ros1', 'bz2')],
)
def test_a_truncated_compressed_file_loses_only_its_last_block(
    tmp_path, storage_format, compression
):
    builder = make_sonar_builder(storage_format, 100, 9000)
    file = get_storage_file(bag := builder.write_bag(tmp_path, compression))
    truncate_file(file, file.stat().st_size * 3 // 4)
    messages, warning = read_messages_and_warnings(bag)
    # The payloads are incompressible, so 75 remain. A zstd block of 128 KiB spans up to 16,
    # and the file header and database pages add overhead.
    assert 55 <= len(messages) <= 75
    assert messages == get_recorded_messages(builder)[: len(messages)]
    assert 'is truncated' in warning


def test_rows_unreachable_through_sql_are_recovered(tmp_path):
    builder = make_sonar_builder('sqlite3', 700, 3000)
    file = get_storage_file(builder.write_bag(tmp_path))
    truncate_file(file, 300 * 4096)
    with closing(sqlite3.connect(f'{file.as_uri()}?immutable=1', uri=True)) as database:
        database.execute('PRAGMA writable_schema = ON')
        with pytest.raises(sqlite3.DatabaseError):
            database.execute('SELECT data FROM messages').fetchone()
    messages, _ = read_messages_and_warnings(file)
    assert len(messages) == count_complete_messages(builder, file) > 280
    assert messages == get_recorded_messages(builder)[: len(messages)]


@pytest.mark.parametrize('storage_format', STORAGE_FORMATS)
def test_a_zero_filled_tail_is_treated_as_truncation(tmp_path, storage_format):
    builder = make_sonar_builder(storage_format, 100, 1500)
    file = get_storage_file(builder.write_bag(tmp_path))
    file.write_bytes(file.read_bytes()[: 25 * 4096].ljust(file.stat().st_size, b'\0'))
    messages, warning = read_messages_and_warnings(file)
    assert len(messages) >= count_complete_messages(builder, file) > 30
    # The zeros may start inside the last message, which is undetectable.
    assert messages[:-1] == get_recorded_messages(builder)[: len(messages) - 1]
    assert 'recovered' in warning


def test_the_write_ahead_log_is_read_and_left_unchanged(tmp_path):
    file = get_storage_file(
        BagBuilder('sqlite3').add_sonar_ping(0).write_bag(tmp_path, name='running')
    )
    with closing(sqlite3.connect(file)) as recorder:
        recorder.execute('PRAGMA journal_mode = WAL')
        recorder.execute("INSERT INTO messages VALUES (2, 1, 7, x'00010000')")
        recorder.commit()
        snapshot = shutil.copytree(file.parent, tmp_path / 'power_failure')
    (snapshot / 'metadata.yaml').unlink()
    before = snapshot_directory(snapshot)
    assert read_messages_and_warnings(snapshot)[0][1:] == [('/sonar', 7, b'\0\1\0\0')]
    assert snapshot_directory(snapshot) == before


def test_the_open_chunk_of_an_active_ros1_bag_is_recovered(tmp_path):
    builder = make_sonar_builder('ros1', 20, 1500)
    data = bytearray(builder.write_bag(tmp_path).read_bytes())
    last_message = builder.entries[-1][-1]
    del data[data.index(last_message) + len(last_message) :]
    for field, find_field in (b'index_pos=', data.index), (b'size=', data.rindex):
        # The chunk's data length follows its size field. The recorder fills in all three last.
        offset = find_field(field) + len(field)
        data[offset : offset + 8] = bytes(8)
    (active := tmp_path / 'dive.bag.active').write_bytes(data)
    messages, warning = read_messages_and_warnings(active)
    assert messages == get_recorded_messages(builder)
    assert 'recovered 20 messages' in warning


def test_reading_continues_after_a_corrupt_chunk(tmp_path):
    builder = make_sonar_builder('mcap', 40, 90_000)
    file = get_storage_file(builder.write_bag(tmp_path, 'storage'))
    with file.open('r+b') as stream:
        chunk = make_reader(stream).get_summary().chunk_indexes[1]
        stream.seek(chunk.chunk_start_offset + 50)
        stream.write(bytes(20))
    messages, warning = read_messages_and_warnings(file)
    times_ns = chunk.message_start_time, chunk.message_end_time
    assert messages == [
        message
        for message in get_recorded_messages(builder)
        if not times_ns[0] <= message[1] <= times_ns[1]
    ]
    assert f'has a corrupt chunk: recovered {len(messages)} of 40' in warning


@pytest.mark.parametrize('storage_format', STORAGE_FORMATS)
def test_random_truncation_yields_a_prefix_and_random_corruption_raises_only_input_error(
    tmp_path, storage_format
):
    builder = make_sonar_builder(storage_format, 6, 5000)
    rng = random.Random(4)
    file = get_storage_file(builder.write_bag(tmp_path))
    original = file.read_bytes()
    header_and_index_offsets = [*range(300), *range(4096, 4700), *range(-1500, 0)]
    for _ in range(60):
        file.write_bytes(original[: rng.randrange(16, len(original) - 8)])
        messages, warning = read_messages_and_warnings(file)
        assert messages == get_recorded_messages(builder)[: len(messages)]
        assert warning
        corrupted = bytearray(original)
        for offset in rng.sample(header_and_index_offsets, 6):
            corrupted[offset] = rng.randrange(256)
        file.write_bytes(corrupted)
        with suppress(InputError):
            read_messages_and_warnings(file)
