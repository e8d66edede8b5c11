import os
import platform
import subprocess
import sys

import cv2
import pytest

from cmnet_ros.pipeline.camera import create_enhancer
from cmnet_ros.settings.definitions import Settings

SPIN_WAIT_VARIABLE = 'OPENCV_THREAD_POOL_ACTIVE_WAIT_WORKER'
SPIN_WAIT_PROGRAM = f"""
import os, runpy, sys

def report_on_cv2_import(event, arguments):
    if event == 'import' and arguments[0] == 'cv2':
        print(os.environ.get('{SPIN_WAIT_VARIABLE}'), flush=True)
        os._exit(0)
sys.addaudithook(report_on_cv2_import)
runpy.run_module(sys.argv.pop(1), run_name='__main__')
"""

ALLOCATOR_PROGRAM = """
import ctypes
from cmnet_ros.common.process_tuning import tune_malloc_thresholds

tune_malloc_thresholds()
libc = ctypes.CDLL(None)
libc.malloc.restype = libc.sbrk.restype = ctypes.c_void_p
print('heap' if libc.malloc(1920 * 1080 * 3) < libc.sbrk(0) else 'mapped')
"""


@pytest.mark.parametrize(
    ('command', 'user_environment', 'expected'),
    [
        ('cmnet_ros.node', {}, '0'),
        ('cmnet_ros enhance in.png -o out.png', {}, '0'),
        ('cmnet_ros enhance in.png -o out.png', {SPIN_WAIT_VARIABLE: '50'}, '50'),
        ('cmnet_ros bench engine', {}, 'None'),
    ],
)
def test_spin_wait_is_disabled_before_opencv_import_except_in_benchmark(
    command, user_environment, expected
):
    if command == 'cmnet_ros.node':
        pytest.importorskip('rclpy', reason='rclpy is not installed')
    environment = {name: value for name, value in os.environ.items() if name != SPIN_WAIT_VARIABLE}
    program = [sys.executable, '-c', SPIN_WAIT_PROGRAM, *command.split()]
    assert (
        subprocess.check_output(
            program, env=environment | user_environment, text=True, timeout=60
        ).strip()
        == expected
    )


def test_threads_setting_limits_opencv(request):
    thread_count = cv2.getNumThreads()
    request.addfinalizer(lambda: cv2.setNumThreads(thread_count))
    cv2.setNumThreads(4)
    create_enhancer(Settings(device='cpu', threads=1))
    assert cv2.getNumThreads() == 1


@pytest.mark.skipif(platform.libc_ver()[0] != 'glibc', reason='the settings are for glibc')
@pytest.mark.parametrize(
    ('user_environment', 'expected'),
    [
        ({}, 'heap'),
        ({'MALLOC_MMAP_THRESHOLD_': '131072'}, 'mapped'),
        ({'GLIBC_TUNABLES': 'glibc.malloc.mmap_threshold=131072'}, 'mapped'),
    ],
)
def test_frame_is_allocated_on_heap_unless_user_sets_threshold(user_environment, expected):
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(('MALLOC_', 'GLIBC_'))
    }
    output = subprocess.check_output(
        [sys.executable, '-c', ALLOCATOR_PROGRAM], env=environment | user_environment, text=True
    )
    assert output.strip() == expected
