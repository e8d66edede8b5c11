import numpy as np
from node.ros_graph import get_pixels, make_image_message, make_underwater_pixels

from cmnet_ros.engine.cpu.backend import CpuBackend


def test_node_reports_a_failed_allocation_and_keeps_running(ros_graph, monkeypatch):
    ros_graph.start_enhancer(device='cpu')
    camera = ros_graph.create_publisher()
    outputs = ros_graph.collect_messages()
    pixels = make_underwater_pixels()

    def enhance_frame():
        return get_pixels(
            ros_graph.publish_until_output(camera, make_image_message(pixels), outputs)
        )

    with monkeypatch.context() as patch:
        patch.setattr(CpuBackend, 'render_frame', lambda *_: np.empty(2**58))
        assert np.array_equal(enhance_frame(), pixels)
        ros_graph.wait_for_status(
            'image_raw', lambda status: 'out of memory: close' in status.message, enhance_frame
        )
        result = ros_graph.set_parameter('resolution', 96)
        assert not result.successful
        assert result.reason.startswith('out of memory; close')
    assert not np.array_equal(enhance_frame(), pixels)
