"""Worker isolation: each test blocks the bow camera's worker and observes the aft camera."""

import threading
from contextlib import contextmanager

import numpy as np
import pytest
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from node.ros_graph import (
    TIMEOUT_S,
    get_pixels,
    get_status_values,
    make_image_message,
    make_underwater_pixels,
    wait_until,
)

from cmnet_ros.engine.cpu.backend import CpuBackend
from cmnet_ros.media.messages import decoding
from cmnet_ros.media.messages.decoding import get_stamp_ns
from cmnet_ros.pipeline.camera import CameraPipeline

BOW_WIDTH = 120
STAGES = {
    'decode': (decoding, 'decode_image_message', lambda message, *_: message.width),
    'render': (CpuBackend, 'render_frame', lambda _, frame, *__: frame.shape[1]),
}


class TwoCameraGraph:
    def __init__(self, ros_graph, **parameters):
        self.ros_graph = ros_graph
        ros_graph.start_enhancer(topics=['bow/image', 'aft/image'], **parameters)
        self.bow = ros_graph.create_publisher('bow/image')
        self.aft = ros_graph.create_publisher('aft/image')
        self.bow_outputs = ros_graph.collect_messages('bow/enhanced/image')
        self.aft_outputs = ros_graph.collect_messages('aft/enhanced/image')
        self.bow_frame = make_image_message(make_underwater_pixels(BOW_WIDTH))
        self.process_both()

    def process_both(self):
        self.ros_graph.publish_until_output(self.bow, self.bow_frame, self.bow_outputs)
        self.ros_graph.publish_until_output(self.aft, make_image_message(), self.aft_outputs)
        self.wait_for_bow_output()

    def wait_for_bow_output(self):
        wait_until(lambda: get_stamp_ns(self.bow_outputs[-1]) == get_stamp_ns(self.bow_frame))

    @contextmanager
    def block_bow_worker(self, stage):
        owner, name, get_width = STAGES[stage]
        original = getattr(owner, name)
        blocked = threading.Event()
        released = threading.Event()

        def block(*arguments):
            if get_width(*arguments) == BOW_WIDTH:
                blocked.set()
                released.wait()
            return original(*arguments)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(owner, name, block)
            try:
                self.ros_graph.publish_stamped(self.bow, self.bow_frame)
                assert blocked.wait(TIMEOUT_S)
                yield
            finally:
                released.set()

    def wait_for_drop(self, camera, frame):
        def get_dropped_count(status):
            return int(get_status_values(status)['frames_dropped'])

        initial_count = get_dropped_count(self.ros_graph.wait_for_status(camera.topic_name))
        self.ros_graph.wait_for_status(
            camera.topic_name,
            lambda status: get_dropped_count(status) > initial_count,
            lambda: self.ros_graph.publish_stamped(camera, frame),
        )


def change_state(ros_graph, transition):
    return ros_graph.call_service(
        ChangeState, 'change_state', transition=Transition(id=transition)
    ).success


def get_worker_threads():
    return [thread for thread in threading.enumerate() if thread.name == 'cmnet-worker']


def test_blocked_worker_delays_neither_other_cameras_nor_parameter_updates(ros_graph):
    cameras = TwoCameraGraph(ros_graph)
    with cameras.block_bow_worker('render'):
        assert not np.array_equal(
            get_pixels(
                ros_graph.publish_until_output(
                    cameras.aft, make_image_message(), cameras.aft_outputs
                )
            ),
            make_underwater_pixels(),
        )
        assert ros_graph.set_parameter('strength', 0.0).successful
        assert np.array_equal(
            get_pixels(
                ros_graph.publish_until_output(
                    cameras.aft, make_image_message(), cameras.aft_outputs
                )
            ),
            make_underwater_pixels(),
        )
    cameras.wait_for_bow_output()


def test_thread_limit_serializes_enhancement_but_not_decoding(ros_graph, monkeypatch):
    cameras = TwoCameraGraph(ros_graph, threads=1)
    with cameras.block_bow_worker('decode'):
        assert ros_graph.publish_until_output(
            cameras.aft, make_image_message(), cameras.aft_outputs
        )
    cameras.process_both()
    with cameras.block_bow_worker('render'):
        enhance_calls = []
        enhance = CameraPipeline.enhance
        last_frame = make_image_message()
        monkeypatch.setattr(
            CameraPipeline, 'enhance', lambda *args: enhance_calls.append(1) or enhance(*args)
        )
        cameras.wait_for_drop(cameras.aft, last_frame)
        assert not enhance_calls
    wait_until(lambda: get_stamp_ns(cameras.aft_outputs[-1]) == get_stamp_ns(last_frame))


def test_deactivate_finishes_the_current_frame_and_joins_workers(ros_graph):
    cameras = TwoCameraGraph(ros_graph)
    assert len(get_worker_threads()) == 2
    deactivation = threading.Thread(
        target=change_state, args=[ros_graph, Transition.TRANSITION_DEACTIVATE]
    )
    with cameras.block_bow_worker('render'):
        deactivation.start()
        wait_until(lambda: len(get_worker_threads()) == 1)
        assert deactivation.is_alive()
    deactivation.join()
    assert not get_worker_threads()
    cameras.wait_for_bow_output()
    assert change_state(ros_graph, Transition.TRANSITION_ACTIVATE)
    cameras.process_both()
