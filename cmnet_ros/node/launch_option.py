"""Check the log directory in a `ros2 launch` extension, which runs before launch opens its log."""

import sys
from argparse import Namespace

from ros2launch.option import OptionExtension

from cmnet_ros.node.log_directory import diagnose_log_directory


class LogDirectoryCheck(OptionExtension):
    """Replaces launch's traceback for a read-only home, for this package's launches only."""

    def prestart(self, args: Namespace) -> None:
        if args.package_name == 'cmnet_ros' and (message := diagnose_log_directory()):
            sys.exit(f'cmnet_ros: {message}')
