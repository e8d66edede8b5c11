"""Configuration of a private Zenoh router, which rmw_zenoh_cpp needs for discovery."""

import json
import socket
import subprocess
import time
from pathlib import Path

from cmnet_ros.errors import InputError

RMW_NAME = 'rmw_zenoh_cpp'
_LOOPBACK = '127.0.0.1'
_START_TIMEOUT_S = 30
_POLL_PERIOD_S = 0.02


def find_router() -> Path:
    """Return the executable itself, because `ros2 run` does not forward SIGINT."""
    from ament_index_python import PackageNotFoundError, get_package_prefix

    try:
        return Path(get_package_prefix(RMW_NAME), 'lib', RMW_NAME, 'rmw_zenohd')
    except PackageNotFoundError:
        raise InputError(
            f'RMW_IMPLEMENTATION: {RMW_NAME} is not installed; '
            'install ros-$ROS_DISTRO-rmw-zenoh-cpp, or unset RMW_IMPLEMENTATION'
        ) from None


def find_free_port() -> int:
    """Return an ephemeral port, because the vehicle's own router may be using the default one."""
    with socket.create_server((_LOOPBACK, 0)) as server:
        return int(server.getsockname()[1])


def build_variables(listen_port: int = 0, connect_port: int | None = None) -> dict[str, str]:
    """Return the environment variables that confine a router or a session to loopback."""
    overrides = {
        'listen/endpoints': [f'tcp/{_LOOPBACK}:{listen_port}'],
        'connect/endpoints': [f'tcp/{_LOOPBACK}:{connect_port}'] if connect_port else [],
        'scouting/multicast/enabled': False,
    }
    pairs = (f'{key}={json.dumps(value)}' for key, value in overrides.items())
    return {'ZENOH_CONFIG_OVERRIDE': ';'.join(pairs)}


def wait_for_router(router: subprocess.Popen[str], port: int) -> None:
    """Block until `router` accepts connections on `port`.

    Raises:
        InputError: The router exited, or the timeout expired.
    """
    deadline_s = time.monotonic() + _START_TIMEOUT_S
    while time.monotonic() < deadline_s:
        if router.poll() is not None:
            raise InputError(
                f'rmw_zenohd exited with status {router.returncode}; see its log above'
            )
        with socket.socket() as client:
            if client.connect_ex((_LOOPBACK, port)) == 0:
                return
        time.sleep(_POLL_PERIOD_S)
    raise InputError(
        f'rmw_zenohd did not listen on {_LOOPBACK}:{port} within {_START_TIMEOUT_S} s; '
        f'upgrade {RMW_NAME} to a release that reads ZENOH_CONFIG_OVERRIDE'
    )
