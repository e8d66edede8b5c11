import av
import numpy as np
import pytest
from cli.cli_helpers import make_underwater_pixels, run_enhance


@pytest.mark.parametrize(('gain', 'expects_warning'), [(0, True), (1, False)])
def test_hold_warns_if_a_video_has_no_usable_frame(tmp_path, gain, expects_warning):
    with av.open(str(tmp_path / 'in.mp4'), 'w') as container:
        stream = container.add_stream('mpeg4', 30, height=48, width=64)
        frame = av.VideoFrame.from_ndarray(make_underwater_pixels() * np.uint8(gain), 'bgr24')
        container.mux([*stream.encode(frame), *stream.encode()])
    result = run_enhance(tmp_path / 'in.mp4', '-o', tmp_path / 'out.mp4', '--hold')
    assert result.exit_code == 0
    assert ('--hold found no stable' in result.output) == expects_warning
