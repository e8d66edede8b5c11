import subprocess
import sys

import cv2
import numpy as np
import pytest

COUNT_NEW_THREADS = """
import os, cv2, numpy as np
from cmnet_ros import Enhancer
cv2.setNumThreads(4)
enhancer = Enhancer(device='cpu', threads=1)
thread_count = len(os.listdir('/proc/self/task'))
enhancer.enhance(np.zeros((1080, 1920), np.uint8))
print(len(os.listdir('/proc/self/task')) - thread_count)
"""


@pytest.mark.skipif(sys.platform != 'linux', reason='counts threads in /proc')
def test_mono_frame_does_not_start_the_thread_pool_of_opencv():
    assert subprocess.check_output([sys.executable, '-c', COUNT_NEW_THREADS], text=True) == '0\n'


@pytest.mark.parametrize('dtype', [np.uint8, np.uint16])
def test_mono_result_is_the_luma_of_the_color_result(enhancer, dtype):
    mono = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=(1081, 1921), dtype=dtype)
    expected = cv2.cvtColor(enhancer.enhance(np.dstack([mono[::-1]] * 3)), cv2.COLOR_RGB2GRAY)
    assert np.array_equal(enhancer.enhance(mono[::-1]), expected)
