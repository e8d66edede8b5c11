"""Read and write a ROS 2 bag's `metadata.yaml`. The storage files take precedence over it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml
from rosbags.rosbag2 import ReaderError
from rosbags.rosbag2.metadata import dump_qos_v8, parse_qos

from cmnet_ros.media.bags.records import PARSE_ERRORS, BagSummary, Topic

METADATA_FILE_NAME = 'metadata.yaml'
METADATA_ROOT_KEY = 'rosbag2_bagfile_information'
_METADATA_ERRORS = (
    *PARSE_ERRORS,
    yaml.YAMLError,
    ReaderError,
    TypeError,
    AttributeError,
    RecursionError,
)


@dataclass(frozen=True)
class BagMetadata:
    """The fields of `metadata.yaml` that supplement the storage files."""

    files: tuple[str, ...] = ()
    message_count: int | None = None
    topics: tuple[Topic, ...] = ()
    custom_data: Any = None
    ros_distro: str = ''


def read_metadata(directory: Path) -> BagMetadata | None:
    """Return None if the file is missing, empty, truncated or not rosbag2 metadata."""
    try:
        fields = yaml.safe_load((directory / METADATA_FILE_NAME).read_bytes())[METADATA_ROOT_KEY]
        return BagMetadata(
            # Early versions prefix each name with the directory, using either path separator.
            tuple(PureWindowsPath(name).name for name in fields['relative_file_paths']),
            int(fields['message_count']),
            tuple(
                _parse_topic(entry['topic_metadata'])
                for entry in fields['topics_with_message_count']
            ),
            fields.get('custom_data'),
            fields.get('ros_distro') or '',
        )
    except (FileNotFoundError, IsADirectoryError, *_METADATA_ERRORS):
        return None


def _parse_topic(fields: Any) -> Topic:
    qos = fields.get('offered_qos_profiles') or ''
    return Topic(
        str(fields['name']),
        str(fields['type']),
        str(fields['serialization_format']),
        qos if isinstance(qos, str) else dump_qos_v8(parse_qos(qos)),
        str(fields.get('type_description_hash') or ''),
    )


def build_metadata_fields(
    storage_identifier: str,
    files: Mapping[str, BagSummary],
    compression_mode: str,
    original: BagMetadata,
) -> dict[str, Any]:
    """Build metadata of version 8, the latest that Humble reads."""
    total = BagSummary.from_summaries(files.values())
    counts: Counter[Topic] = Counter()
    for topic, count in total.message_counts.items():
        counts[replace(topic, definition_format='', definition=b'', extra_metadata=())] += count
    stored_names = {topic.name for topic in counts}
    counts.update({topic: 0 for topic in original.topics if topic.name not in stored_names})
    return {
        'version': 8,
        'storage_identifier': storage_identifier,
        **_build_summary_fields(total),
        'topics_with_message_count': [_build_topic_entry(*item) for item in counts.items()],
        'compression_format': 'zstd' if compression_mode else '',
        'compression_mode': compression_mode,
        'relative_file_paths': list(files),
        'files': [
            {'path': name, **_build_summary_fields(summary)} for name, summary in files.items()
        ],
        'custom_data': original.custom_data,
        'ros_distro': original.ros_distro,
    }


def dump_metadata_yaml(fields: Mapping[str, Any]) -> str:
    return yaml.safe_dump(fields, sort_keys=False, allow_unicode=True)


def _build_summary_fields(summary: BagSummary) -> dict[str, Any]:
    start_ns, end_ns = summary.time_range_ns or (0, 0)
    return {
        'starting_time': {'nanoseconds_since_epoch': start_ns},
        'duration': {'nanoseconds': end_ns - start_ns},
        'message_count': summary.message_counts.total(),
    }


def _build_topic_entry(topic: Topic, count: int) -> dict[str, Any]:
    fields = {
        'name': topic.name,
        'type': topic.type,
        'serialization_format': topic.serialization,
        'offered_qos_profiles': _convert_qos_to_v8(topic.qos),
        'type_description_hash': topic.type_hash,
    }
    return {'topic_metadata': fields, 'message_count': count}


@cache
def _convert_qos_to_v8(qos: str) -> str:
    """Convert QoS policy names (Jazzy) to the numeric values that Humble requires."""
    try:
        return dump_qos_v8(parse_qos(qos))
    except _METADATA_ERRORS:
        return qos
