"""The node under simulated time, with a fake `ros2 bag play`."""

import os
import shlex
import threading
import time
from dataclasses import asdict, replace

import numpy as np
import pytest
from bag_player import FakeBagPlayer, install_fake_ros2, parse_play_arguments, parse_player_report
from diagnostic_msgs.msg import DiagnosticArray
from node.ros_graph import TIMEOUT_S, get_pixels, wait_until
from replay_bags import CAMERA_INFO_TYPE, IMAGE_TYPE, STAMPS_NS, TWIST_TYPE, write_replay_bag
from sensor_msgs.msg import CameraInfo

from cmnet_ros.media.messages.decoding import get_stamp_ns
from cmnet_ros.node.dds_profile import get_profile_variable
from cmnet_ros.node.replay_plan import plan_replay
from cmnet_ros.settings.definitions import ReplaySettings


@pytest.fixture
def bag(ros_graph, tmp_path):
    topics = {
        'camera/image_raw': IMAGE_TYPE,
        'camera/camera_info': CAMERA_INFO_TYPE,
        'cmd_vel': TWIST_TYPE,
    }
    return str(
        write_replay_bag(
            tmp_path / 'dive',
            {
                f'{ros_graph.namespace}/{name}': message_type
                for name, message_type in topics.items()
            },
        )
    )


def start_playback(ros_graph, bag, **settings):
    """Loop the bag once an enhancer has subscribed. Return the player and the outputs."""
    options = parse_play_arguments(plan_replay(ReplaySettings(bag, loop=True, **settings)).command)
    player = FakeBagPlayer(ros_graph.node, options)
    ros_graph.start_enhancer(use_sim_time=True)
    outputs = ros_graph.collect_messages()
    wait_until(
        lambda: all(publisher.get_subscription_count() for publisher in player.publishers.values())
    )
    ros_graph.wait_for_status('engine')
    thread = threading.Thread(target=player.play)
    thread.start()
    ros_graph.callback(thread.join)
    ros_graph.callback(player.stop_event.set)
    return player, outputs


def split_at_loop_boundaries(frames):
    """Split `frames` wherever the stamp does not increase."""
    stamps = [get_stamp_ns(frame) for frame in frames]
    starts = [0, *(index for index in range(1, len(stamps)) if stamps[index] <= stamps[index - 1])]
    return [frames[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]


def test_stamps_are_preserved_at_four_times_the_rate(ros_graph, bag):
    infos = ros_graph.collect_messages('camera/enhanced/camera_info', CameraInfo)
    _, outputs = start_playback(ros_graph, bag, rate=4.0)
    for messages in outputs, infos:
        wait_until(lambda messages=messages: {*map(get_stamp_ns, messages[:])} >= {*STAMPS_NS})
        assert {*map(get_stamp_ns, messages[:])} == {*STAMPS_NS}


def test_diagnostics_continue_during_a_pause_and_frames_resume(ros_graph, bag):
    player, outputs = start_playback(ros_graph, bag)
    wait_until(lambda: len(outputs) > 2)
    player.playing_event.clear()
    ros_graph.wait_for_status('engine')
    reports = ros_graph.collect_messages('/diagnostics', DiagnosticArray)
    wait_until(lambda: len(reports) >= 2)
    before, after = map(get_stamp_ns, reports[-2:])
    assert STAMPS_NS[0] <= before == after <= STAMPS_NS[-1]

    outputs.clear()
    player.playing_event.set()
    wait_until(lambda: len(outputs) > 2)
    assert {*map(get_stamp_ns, outputs[:])} <= {*STAMPS_NS}


def test_temporal_filter_resets_when_the_bag_loops(ros_graph, bag):
    # A low rate, so that the first frame is not dropped on a loaded machine.
    _, outputs = start_playback(ros_graph, bag, rate=0.4)

    def get_first_frames():
        return [
            frames[0]
            for frames in split_at_loop_boundaries(outputs[:])
            if frames and get_stamp_ns(frames[0]) == STAMPS_NS[0]
        ]

    wait_until(lambda: len(get_first_frames()) >= 2)
    first, first_after_loop = get_first_frames()[:2]
    assert first is outputs[0]
    np.testing.assert_array_equal(get_pixels(first_after_loop), get_pixels(first))


def start_player_node(ros_graph, tmp_path, plan, **variables):
    parameters = asdict(plan) | {'enhancer': f'{ros_graph.namespace}/cmnet'}
    parameters['command'] = shlex.join(plan.command)
    environment = install_fake_ros2(tmp_path / 'player', os.environ) | variables
    return ros_graph.start_process('cmnet_ros.node.player_node', environment, **parameters)


def test_playback_waits_for_the_enhancer_and_exits_with_the_bag(ros_graph, bag, tmp_path):
    plan = plan_replay(ReplaySettings(bag, rate=0.4), enhancer=f'{ros_graph.namespace}/cmnet')
    [camera] = plan.cameras
    enhancer = ros_graph.start_enhancer(activate=False, use_sim_time=True)
    enhancer.trigger_configure()
    outputs = ros_graph.collect_messages()
    inputs = ros_graph.collect_messages(camera)
    process = start_player_node(ros_graph, tmp_path, plan)
    wait_until(lambda: ros_graph.node.count_publishers(camera))
    time.sleep(1.5)  # An unpaused player would have published by now.
    assert not inputs

    enhancer.trigger_activate()
    console = process.communicate(timeout=TIMEOUT_S)[0]
    assert process.returncode == 0, console
    wait_until(lambda: STAMPS_NS[-1] in map(get_stamp_ns, outputs[:]))
    assert get_stamp_ns(outputs[0]) == STAMPS_NS[0]
    assert parse_player_report(console)['topics'][camera] == 'RELIABLE'
    assert 'segment_size' in parse_player_report(console)['profile']


def test_player_inherits_the_user_dds_profile(ros_graph, bag, tmp_path):
    (tmp_path / 'user.xml').write_text('<profiles><!-- user --></profiles>')
    environment = {get_profile_variable(): str(tmp_path / 'user.xml')}
    process = start_player_node(
        ros_graph, tmp_path, plan_replay(ReplaySettings(bag)), **environment
    )
    line = next(line for line in process.stdout if 'fake player:' in line)
    assert parse_player_report(line)['profile'] == '<profiles><!-- user --></profiles>'


def test_player_failure_exits_with_status_1(ros_graph, bag, tmp_path):
    plan = plan_replay(ReplaySettings(bag))
    process = start_player_node(
        ros_graph, tmp_path, replace(plan, command=[*plan.command, '--unknown-option'])
    )
    console = process.communicate(timeout=TIMEOUT_S)[0]
    assert process.returncode == 1
    assert '`ros2 bag play` failed' in console
    assert 'Traceback' not in console
