import io
import math
import time
import tracemalloc
import weakref
from dataclasses import replace

import aiohttp
import numpy as np
import pytest
from polling import TIMEOUT_S, wait_until
from web.page_helpers import (
    ENHANCED_RGB,
    RAW_RGB,
    make_result,
    publish_frames,
    read_snapshot,
)

from cmnet_ros.color.cast import measure_cast
from cmnet_ros.media.image import ImageBuffer
from cmnet_ros.pipeline.camera import EnhancementResult
from cmnet_ros.web import feed as feed_module
from cmnet_ros.web import quality, routes
from cmnet_ros.web import viewer as viewer_module
from cmnet_ros.web.host import CameraStatus
from cmnet_ros.web.status import describe_cast


@pytest.fixture(autouse=True)
def long_viewer_timeout(monkeypatch):
    """The blocking client answers only one socket at a time."""
    monkeypatch.setattr(routes, 'VIEWER_TIMEOUT_S', TIMEOUT_S)


@pytest.fixture
def encoded_images(monkeypatch):
    images = []
    encode_jpeg = feed_module.encode_jpeg

    def record_and_encode(image, quality):
        images.append(image)
        return encode_jpeg(image, quality)

    monkeypatch.setattr(feed_module, 'encode_jpeg', record_and_encode)
    return images


def open_viewers(client, *views):
    """Return viewers whose views the server has read, as it answers a ping after them."""
    viewers = [client.open_viewer(view, autoping=False) for view in views]
    for viewer in viewers:
        client.run(viewer.socket.ping())
        viewer.receive_until(lambda message: message is aiohttp.WSMsgType.PONG)
    return viewers


def assert_color(pixels, rgb):
    np.testing.assert_allclose(pixels.mean(axis=(0, 1)), rgb, atol=3)


def test_each_image_is_encoded_once_for_all_views(server, client, encoded_images):
    viewers = open_viewers(client, 'raw', 'split', 'enhanced', 'enhanced')
    server.feeds[0].publish_frame(make_result(), 7.0)
    raw, split, *enhanced = (viewer.receive_frame() for viewer in viewers)
    assert len(encoded_images) == 2
    assert (raw.enhanced, enhanced[0].raw, split.arrival_s) == (None, None, 7.0)
    for pixels in raw.raw, split.raw:
        assert_color(pixels, RAW_RGB)
    for frame in split, *enhanced:
        assert_color(frame.enhanced, ENHANCED_RGB)


def test_nothing_is_encoded_or_kept_without_a_viewer(server, client, encoded_images):
    (feed,) = server.feeds
    feed.publish_frame(make_result(), 0.0)
    (viewer,) = open_viewers(client, 'enhanced')
    feed.publish_frame(make_result(), 1.0)
    assert viewer.receive_frame().arrival_s == 1.0
    client.run(viewer.socket.close())
    wait_until(lambda: not feed.has_viewers and feed.latest_frame is None)
    feed.publish_frame(make_result(), 2.0)
    assert (len(encoded_images), feed.latest_frame) == (1, None)


def test_stalled_viewer_holds_two_frames_and_then_gets_the_latest(server, client):
    stalled, active = open_viewers(client, 'split', 'enhanced')
    noise = ImageBuffer(np.random.default_rng(0).integers(256, size=(180, 320, 3), dtype=np.uint8))
    # The first status with casts allocates tables once, at a time that the test cannot control.
    server.feeds[0].publish_frame(EnhancementResult(noise, noise), -1.0)
    assert active.receive_frame().arrival_s == -1
    active.receive_status(lambda status: status['casts'])
    allocated_bytes = []
    tracemalloc.start()
    try:
        for index in range(200):
            server.feeds[0].publish_frame(EnhancementResult(noise, noise), float(index))
            assert active.receive_frame().arrival_s == index
            allocated_bytes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    # 100 queued frames of the stalled viewer would take 7 MB.
    assert min(allocated_bytes[-50:]) - min(allocated_bytes[50:100]) < 500_000
    first_s, second_s, third_s = (stalled.receive_frame().arrival_s for _ in range(3))
    assert first_s < second_s < third_s == 199


def test_superseded_frame_is_released_between_status_messages(server, client, monkeypatch):
    monkeypatch.setattr(viewer_module, '_STATUS_PERIOD_S', 10 * TIMEOUT_S)
    (feed,) = server.feeds
    (first_viewer,) = open_viewers(client, 'enhanced')
    feed.publish_frame(make_result(), 0.0)
    assert first_viewer.receive_frame().arrival_s == 0.0
    frame_reference = weakref.ref(feed.latest_frame)
    assert client.open_viewer().receive_status()['casts']
    feed.publish_frame(make_result(), 1.0)
    wait_until(lambda: frame_reference() is None)


def test_image_size_follows_the_viewers_round_trip_time(server, client, monkeypatch):
    result = make_result(size=(1920, 16))
    with publish_frames(server.feeds[0], lambda _: result):
        viewer = client.open_viewer()
        # These thresholds make every round trip count as fast, and then as slow.
        for threshold_s, width, is_reduced in (math.inf, 1920, False), (-1, 480, True):
            for name in '_DECREASE_ABOVE_S', '_INCREASE_BELOW_S':
                monkeypatch.setattr(quality, name, threshold_s)
            wait_until(lambda width=width: viewer.receive_frame().enhanced.shape[1] == width)
            assert viewer.receive_status()['is_reduced'] == is_reduced


def test_unresponsive_viewer_is_disconnected(server, client, monkeypatch):
    monkeypatch.setattr(routes, 'VIEWER_TIMEOUT_S', 0.2)
    socket = client.open_socket()
    while client.run(socket.receive(TIMEOUT_S)).type is aiohttp.WSMsgType.TEXT:
        pass
    wait_until(lambda: not server.feeds[0].has_viewers)


@pytest.mark.parametrize('text', ['decoded', 'drawn', 'sideways 0', 'raw nan', ''])
def test_unexpected_message_closes_the_socket(client, text):
    viewer = client.open_viewer()
    viewer.send_text(text)
    assert viewer.wait_for_close() == aiohttp.WSCloseCode.POLICY_VIOLATION


def test_host_may_reuse_its_output_buffer(server, client):
    (viewer,) = open_viewers(client, 'enhanced')
    for arrival_s in 0.0, 1.0:
        server.feeds[0].publish_frame(make_result(), arrival_s)
        viewer.receive_frame(acknowledge=False)
    result = make_result()
    server.feeds[0].publish_frame(result, 2.0)
    result.after.pixels.fill(0)
    viewer.acknowledge_frame()
    assert_color(viewer.receive_frame().enhanced, ENHANCED_RGB)


def test_compressed_settings_limit_the_width_and_the_rate(server, client, host):
    host.settings = replace(host.settings, compressed__width=160, compressed__max_rate=10.0)
    (viewer,) = open_viewers(client, 'enhanced')
    (feed,) = server.feeds
    accepted_times_s = set()
    for index in range(30):
        feed.publish_frame(make_result(), index / 30)
        accepted_times_s.add(feed.latest_frame.arrival_s)
    assert len(accepted_times_s) == 10
    assert viewer.receive_frame().enhanced.shape == (90, 160, 3)


@pytest.mark.parametrize('shape', [(75, 2501, 3), (75, 2501)], ids=['bgr', 'mono'])
def test_snapshot_has_every_pixel_of_one_frame(server, client, shape):
    generator = np.random.default_rng(0)
    before = ImageBuffer(generator.integers(65536, size=shape, dtype=np.uint16), bgr=True)
    after = ImageBuffer(generator.integers(256, size=shape, dtype=np.uint8), bgr=True)
    with publish_frames(server.feeds[0], lambda _: EnhancementResult(before, after)):
        response = client.send_request('POST', 'cameras/0/snapshot')
        frame = client.open_viewer('split').receive_frame()
    for pixels, image in zip(
        read_snapshot(io.BytesIO(response.body)), (before, after), strict=True
    ):
        np.testing.assert_array_equal(pixels, image.rgb)
    assert frame.raw.shape == frame.enhanced.shape


def test_snapshot_without_video_is_refused(client, monkeypatch):
    monkeypatch.setattr(routes, '_SNAPSHOT_TIMEOUT_S', 0.01)
    response = client.send_request('POST', 'cameras/0/snapshot')
    assert (response.status, response.body) == (409, b'the camera sends no video')


@pytest.mark.parametrize(
    ('body', 'message'),
    [
        (b'2', 'strength must be in [0, 1], got 2'),
        (b'NaN', 'strength must be in [0, 1], got nan'),
        (b'[1]', 'strength must be a number, got [1]'),
        (b'[' * 1000, 'the request body must be one JSON value'),
        (b'\xff', 'the request body must be one JSON value'),
    ],
    ids=lambda value: repr(value[:8]),
)
def test_invalid_setting_is_refused_with_its_cause(client, host, body, message):
    response = client.send_request('PUT', 'settings/strength', data=body)
    assert (response.status, host.settings.strength) == (400, 1.0)
    assert response.body.decode().startswith(message)


def test_recording_is_refused_for_a_source_without_it_and_for_an_unknown_camera(client, host):
    assert client.send_request('PUT', 'cameras/1/recording', json=True).status == 404
    host.status = CameraStatus(can_record=False)
    assert client.send_request('PUT', 'cameras/0/recording', json=True).status == 409
    assert not host.status.is_recording


def test_status_reports_the_delay_and_that_enhancement_is_off(server, client, host):
    host.settings = replace(host.settings, enabled=False)
    with publish_frames(server.feeds[0], age_s=100):
        start_s = time.monotonic()
        status = client.open_viewer().receive_status(lambda status: status['rate_hz'])
    assert 100 < status['delay_s'] < 101 + time.monotonic() - start_s
    assert status['warnings'] == ['Enhancement is switched off. This is the raw video.']


def test_close_disconnects_viewers_and_ignores_later_frames(server, client):
    (viewer,) = open_viewers(client, 'enhanced')
    server.close()
    server.feeds[0].publish_frame(make_result(), 0.0)
    viewer.wait_for_close()
    assert server.feeds[0].latest_frame is None


@pytest.mark.parametrize(
    ('rgb', 'expected'),
    [
        ((20, 160, 60), 'strong green'),
        ((110, 140, 110), 'moderate green'),
        ((120, 130, 150), 'slight blue'),
        ((128, 128, 128), 'neutral'),
        ((0, 8, 4), 'too dark'),
        ((255, 255, 255), 'too bright'),
    ],
)
def test_cast_is_described_in_words(rgb, expected):
    assert describe_cast(measure_cast(np.full((8, 8, 3), rgb, np.uint8))) == expected
