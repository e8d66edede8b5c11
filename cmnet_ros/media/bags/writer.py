"""Write a bag with the storage format, splits and compression of a template bag.

The ROS 2 writer of rosbags supports neither splits, standalone files nor publish times.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from cmnet_ros.errors import InputError
from cmnet_ros.media.bags import metadata
from cmnet_ros.media.bags.discovery import ROS1_STORAGE, BagFile
from cmnet_ros.media.bags.reader import BagReader
from cmnet_ros.media.bags.records import (
    ZSTD_SUFFIX,
    BagSummary,
    FileStart,
    Message,
    Record,
    compress_file,
)


def check_bag_output_path(template_bag: BagReader, target: Path) -> None:
    """Raise InputError if the name of `target` implies another format than `template_bag`'s."""
    if _matches_directory_suffix(template_bag, target):
        return
    storage = template_bag.storage
    target_file = BagFile.from_path(target)
    is_ros1 = storage is ROS1_STORAGE
    if target_file.storage is not storage if target_file else is_ros1:
        hint = f'use the suffix {storage.suffix}' + ('' if is_ros1 else ' or a directory name')
        raise InputError(f"{target}: a bag is written in its input's format; {hint}")


def write_bag(target: Path, template_bag: BagReader, records: Iterable[Record]) -> None:
    """Write a single file if `target` has a storage suffix, otherwise a bag directory."""
    writer = _BagWriter(template_bag)
    target_file = BagFile.from_path(target)
    if target_file and not _matches_directory_suffix(template_bag, target):
        writer.write_file(target, target_file.is_zstd, records)
        return
    target.mkdir()
    is_zstd = any(file.is_zstd for file in template_bag.layout.files)
    suffix = template_bag.storage.suffix + (ZSTD_SUFFIX if is_zstd else '')
    for index, split_records in enumerate(_group_by_split(records)):
        writer.write_file(target / f'{target.name}_{index}{suffix}', is_zstd, split_records)
    fields = {metadata.METADATA_ROOT_KEY: writer.build_metadata(writer.summaries)}
    text = metadata.dump_metadata_yaml(fields)
    (target / metadata.METADATA_FILE_NAME).write_text(text, encoding='utf-8')


def _matches_directory_suffix(template_bag: BagReader, target: Path) -> bool:
    """Return whether `target` has the suffix of an input directory, such as `dive.bag/`."""
    return template_bag.path.is_dir() and template_bag.path.suffix == target.suffix


def _group_by_split(records: Iterable[Record]) -> Iterator[Iterable[Record]]:
    """Yield the records of each nonempty storage file."""
    for is_start, split_records in groupby(records, lambda record: isinstance(record, FileStart)):
        if not is_start:
            yield split_records


class _BagWriter:
    def __init__(self, template_bag: BagReader) -> None:
        self._bag = template_bag
        self.summaries: dict[str, BagSummary] = {}
        self._compression_mode = ''

    def write_file(self, path: Path, is_zstd: bool, records: Iterable[Record]) -> None:
        storage_path = path.with_suffix('') if is_zstd else path
        summary = self.summaries[path.name] = BagSummary()
        if is_zstd:
            self._compression_mode = 'FILE'
        with self._bag.storage.create_writer(storage_path, self._bag.chunk_compression) as file:
            for record in records:
                file.write(record)
                summary.add_record(record)
                if isinstance(record, Message) and record.is_compressed and not is_zstd:
                    self._compression_mode = 'MESSAGE'
            file.write_metadata(
                metadata.dump_metadata_yaml(self.build_metadata({path.name: summary}))
            )
        if is_zstd:
            compress_file(storage_path, path)
            storage_path.unlink()

    def build_metadata(self, summaries: dict[str, BagSummary]) -> dict[str, object]:
        storage = self._bag.storage.identifier
        original = self._bag.layout.metadata
        return metadata.build_metadata_fields(storage, summaries, self._compression_mode, original)
