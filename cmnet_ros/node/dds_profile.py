"""Apply a Fast DDS profile whose shared-memory segment fits large frames."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata, resources
from pathlib import Path
from xml.etree import ElementTree

OUTPUT_QUEUE_DEPTH = 3
"""The history depth of image publishers. The segment must fit this many frames."""
DISCOVERY_TIMEOUT_S = 4.0
"""Fast DDS may discover an endpoint only at its next announcement, which is sent every 3 s."""

_PROFILE_VARIABLES = 'FASTDDS_DEFAULT_PROFILES_FILE', 'FASTRTPS_DEFAULT_PROFILES_FILE'
_KILTED_RCLPY_VERSION = 9
_USER_PROFILE_FILES = 'DEFAULT_FASTDDS_PROFILES.xml', 'DEFAULT_FASTRTPS_PROFILES.xml'
_SHARED_MEMORY_DIRECTORY = Path('/dev/shm')
# Other nodes allocate their segments from the same file system.
_MAX_FREE_MEMORY_FRACTION = 0.4
_MIN_SEGMENT_BYTES = 1 << 20
# The entire segment is resident memory. This fits `OUTPUT_QUEUE_DEPTH` frames at 4K.
_MAX_SEGMENT_BYTES = 80 << 20


def get_profile_variable() -> str:
    """Return the profile's environment variable. Kilted renamed it and warns about the old name."""
    is_renamed = int(metadata.version('rclpy').partition('.')[0]) >= _KILTED_RCLPY_VERSION
    return _PROFILE_VARIABLES[0 if is_renamed else 1]


def has_user_transport_config() -> bool:
    variables = *_PROFILE_VARIABLES, 'FASTDDS_BUILTIN_TRANSPORTS'
    return any(map(os.environ.get, variables)) or any(map(os.path.exists, _USER_PROFILE_FILES))


def get_free_shared_memory_bytes() -> int:
    directory = _SHARED_MEMORY_DIRECTORY
    return shutil.disk_usage(directory).free if directory.is_dir() else 0


def _is_localhost_only() -> bool:
    # Humble ignores ROS_AUTOMATIC_DISCOVERY_RANGE, and adds no loopback transport for it.
    return os.environ.get('ROS_LOCALHOST_ONLY') == '1' or (
        os.environ.get('ROS_DISTRO') != 'humble'
        and os.environ.get('ROS_AUTOMATIC_DISCOVERY_RANGE') == 'LOCALHOST'
    )


def _build_profile(max_segment_bytes: int) -> bytes:
    """Return the bundled profile, with its segment limited to `max_segment_bytes`."""
    bundled_file = resources.files('cmnet_ros') / 'config' / 'fastdds_large_frames.xml'
    profile = ElementTree.fromstring(bundled_file.read_bytes())
    for segment in profile.iter('segment_size'):
        segment.text = str(min(int(segment.text or 0), max_segment_bytes))
    if _is_localhost_only():  # ROS adds a loopback transport, and ours would bypass that limit.
        for transports in profile.iter('userTransports'):
            transports[:] = [transport for transport in transports if transport.text != 'network']
    return bytes(ElementTree.tostring(profile))


@contextmanager
def apply_large_frame_profile() -> Iterator[None]:
    """Apply the profile to the process's first node, which must be created inside the block."""
    available_bytes = int(get_free_shared_memory_bytes() * _MAX_FREE_MEMORY_FRACTION)
    if has_user_transport_config() or available_bytes < _MIN_SEGMENT_BYTES:
        yield
        return
    directory = _SHARED_MEMORY_DIRECTORY  # Writable even if the root file system is read-only.
    with tempfile.NamedTemporaryFile(prefix='cmnet-', suffix='.xml', dir=directory) as file:
        file.write(_build_profile(min(available_bytes, _MAX_SEGMENT_BYTES)))
        file.flush()
        os.environ[get_profile_variable()] = file.name
        try:
            yield
        finally:
            del os.environ[get_profile_variable()]
