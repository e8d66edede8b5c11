import subprocess
import sys

import pytest

# A new process, since other tests have already loaded every kernel in this one.
PROGRAM = """
import av, numpy as np
from cmnet_ros import Enhancer
from cmnet_ros.engine.cpu.backend import downsample_rows, measure_quads, render_row_pairs
from cmnet_ros.media.video.yuv_frame import YuvFrame

def count_signatures():
    kernels = render_row_pairs, downsample_rows, measure_quads
    return sum(len(kernel.signatures) for kernel in kernels)

enhancer = Enhancer(device='cpu', strength=0.5)
enhancer.compile_kernels()
initial_count = count_signatures()
for dtype in np.uint8, np.uint16:
    for shape in (9, 7), (9, 7, 3):
        enhancer.enhance(np.zeros(shape, dtype)[::-1], bgr=True)
source = YuvFrame(av.VideoFrame(70, 36, 'yuv420p'))
enhancer.stream().enhance_yuv(source.planes, 0, source.allocate_like(None).planes)
print(count_signatures() - initial_count)
"""


def test_no_frame_compiles_a_kernel_after_compile_kernels():
    pytest.importorskip('av')
    assert subprocess.check_output([sys.executable, '-c', PROGRAM], text=True) == '0\n'
