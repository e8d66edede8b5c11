"""Check the ROS log directory, which rclpy and launch require. This module imports no ROS."""

import os
import tempfile
from pathlib import Path

from cmnet_ros.common.paths import expand_user_path


def get_log_directory() -> Path:
    """Return the directory that rcl_logging and launch use."""
    ros_home = os.environ.get('ROS_HOME') or '~/.ros'
    return expand_user_path(os.environ.get('ROS_LOG_DIR') or f'{ros_home}/log')


def diagnose_log_directory() -> str | None:
    """Create the log directory, and return an error message if it is not writable."""
    log_directory = get_log_directory()
    try:
        log_directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=log_directory).close()
    except OSError as error:
        return (
            f'the ROS log directory {log_directory} is not writable ({error.strerror}); '
            'set ROS_LOG_DIR to a writable directory, such as /tmp/ros_log'
        )
    return None
