import io
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from urllib.parse import urlsplit

import numpy as np
import pytest
from browsers import LAPTOP, PHONE, launch_chromium
from media.capture.stream_senders import RtspServer, find_free_port
from polling import TIMEOUT_S, wait_until
from web.page_helpers import (
    ENHANCED_RGB,
    RAW_RGB,
    decode_rgb,
    make_result,
    publish_frames,
    read_snapshot,
)

from cmnet_ros.web.host import CameraStatus

SMALL_WINDOW = {'viewport': {'width': 640, 'height': 360}}
MARKUP = '"><img src=x onerror=alert(1)>'
READ_CANVASES = """() => ['raw', 'enhanced'].map((id) => {
  const context = new OffscreenCanvas(1, 1).getContext('2d');
  context.drawImage(document.getElementById(id), 0, 0);
  return context.getImageData(0, 0, 1, 1).data[0];
})"""
RECORD_EVENT_TIMES = """() => {
  const { prototype } = ImageBitmapRenderingContext;
  const draw = prototype.transferFromImageBitmap;
  prototype.transferFromImageBitmap = function (bitmap) {
    window.drawMs = performance.now();
    draw.call(this, bitmap);
  };
  const alarm = document.getElementById('alarm');
  Object.defineProperty(alarm, 'hidden', {
    get: () => alarm.hasAttribute('hidden'),
    set: (value) => alarm.toggleAttribute('hidden', value) || (window.alarmMs = performance.now()),
  });
}"""


@pytest.fixture(scope='module')
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def open_page(browser):
    """Open a page. The test fails if it throws, or requests anything from another server."""
    problems = []

    def open_page(url, screen=SMALL_WINDOW, fragment='', has_fake_clock=False):
        page = browser.new_page(**screen)
        page.set_default_timeout(1000 * TIMEOUT_S)
        page.on('pageerror', lambda error: problems.append(error))
        page.on('dialog', lambda dialog: problems.append(dialog))
        page.on('console', lambda entry: 'Security' in entry.text and problems.append(entry))
        page.on('request', lambda request: url in request.url or problems.append(request))
        if has_fake_clock:
            page.clock.install()
        page.goto(url + fragment)
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert problems == []


def wait_for_video(page):
    page.wait_for_selector('#alarm', state='hidden')


def wait_for_text(page, selector, text):
    page.locator(selector, has_text=text).wait_for()


def wait_for_colors(page, left_rgb, right_rgb):
    """Wait for these colors on the screen, at 30% and at 70% of its width."""

    def has_colors():
        width, height = page.viewport_size.values()
        clip = {'x': 0, 'y': height // 2, 'width': width, 'height': 1}
        row = decode_rgb(page.screenshot(clip=clip))[0]
        return np.allclose(row[[width * 3 // 10, width * 7 // 10]], (left_rgb, right_rgb), atol=4)

    wait_until(has_colors)


def wait_for_view(page, view, red_level):
    """Wait for the visible canvas to have this color. This is faster than a screenshot."""
    page.wait_for_selector(f'#{view}')
    canvas_index = ('raw', 'enhanced').index(view)
    wait_until(lambda: abs(page.evaluate(READ_CANVASES)[canvas_index] - red_level) <= 4)


def click_control(page, selector):
    page.keyboard.press('Shift')  # Shows the toolbar, which hides when it is idle.
    page.click(selector)


def test_each_viewer_chooses_its_view_and_a_frozen_one_recovers(server, open_page):
    with publish_frames(server.feeds[0]):
        first, second, frozen = (open_page(server.urls[0]) for _ in range(3))
        wait_for_video(frozen)
        debugger = frozen.context.new_cdp_session(frozen)
        debugger.send('Debugger.enable')
        debugger.send('Debugger.pause')
        first.keyboard.press('1')
        wait_for_view(first, 'raw', RAW_RGB[0])
        wait_for_view(second, 'enhanced', ENHANCED_RGB[0])
        assert first.is_hidden('#enhanced')
        assert second.is_hidden('#raw')
        wait_for_text(second, '#cast', 'strong green → neutral')
        wait_for_text(second, '#rate', 'fps')
        wait_for_text(second, '#delay', 'ms')
    with publish_frames(server.feeds[0], lambda _: make_result(enhanced_rgb=(220, 0, 0))):
        wait_for_view(second, 'enhanced', 220)
        debugger.send('Debugger.disable')
        wait_for_view(frozen, 'enhanced', 220)
        wait_for_video(frozen)


def test_split_view_shows_one_frame_on_both_sides_of_a_movable_divider(server, open_page):
    page = open_page(server.urls[0], fragment='#view=split')
    with publish_frames(server.feeds[0]):
        wait_for_colors(page, RAW_RGB, ENHANCED_RGB)
        page.drag_and_drop('#divider', '#video', target_position={'x': 580, 'y': 180})
        wait_for_colors(page, RAW_RGB, RAW_RGB)

    def create_result(index):
        return make_result(*[(index * 16 % 256,) * 3] * 2)

    levels = set()
    with publish_frames(server.feeds[0], create_result):
        wait_until(lambda: len(set(page.evaluate(READ_CANVASES))) == 1)
        while len(levels) < 5:
            raw_level, enhanced_level = page.evaluate(READ_CANVASES)
            assert raw_level == enhanced_level
            levels.add(raw_level)


def test_controls_change_the_settings_and_follow_other_changes(server, host, open_page):
    page = open_page(server.urls[0])
    page.wait_for_selector('#clarity', state='attached')
    assert [page.get_attribute(f'#{name}', 'max') for name in ('strength', 'clarity')] == ['1', '2']

    def wait_for_settings(*expected):
        wait_until(
            lambda: (host.settings.strength, host.settings.clarity, host.settings.hold) == expected
        )

    click_control(page, '#strength')
    wait_for_settings(0.5, 1.0, False)
    page.wait_for_selector('#strength:not(:focus)', state='attached')
    for key in 'ArrowDown', 'ArrowDown', 'ArrowRight', 'h':
        page.keyboard.press(key)
    wait_for_settings(0.4, 1.05, True)
    wait_for_text(page, '#hold-badge', 'Colors held')
    page.keyboard.press('0')
    wait_for_settings(1.0, 1.0, True)

    host.settings = replace(host.settings, strength=0.33)
    page.wait_for_selector('output:text-is("33%")', state='attached')
    host.rejection = 'the node is not running'
    page.keyboard.press('ArrowUp')
    wait_for_text(page, '#notice', host.rejection)
    page.wait_for_selector('output:text-is("33%")', state='attached')


def test_snapshot_and_recording(server, host, open_page):
    page = open_page(server.urls[0])
    with publish_frames(server.feeds[0], lambda _: make_result(size=(1280, 720))):
        wait_for_video(page)
        with page.expect_download() as download:
            page.keyboard.press('s')
    raw, enhanced = read_snapshot(download.value.path())
    assert (raw.shape, *raw[0, 0], *enhanced[0, 0]) == ((720, 1280, 3), *RAW_RGB, *ENHANCED_RGB)

    click_control(page, '#record')
    page.wait_for_selector('#recording-badge')
    page.keyboard.press('r')
    page.wait_for_selector('#recording-badge', state='hidden')
    assert not host.status.is_recording
    host.status = CameraStatus(can_record=False)
    page.wait_for_selector('#record[hidden]', state='attached')


def test_warning_covers_the_video_within_a_second_of_the_last_frame(server, open_page):
    page = open_page(server.urls[0], has_fake_clock=True)
    with publish_frames(server.feeds[0]):
        # From here, the page's time advances only in `run_for`.
        page.clock.pause_at(page.evaluate('Date.now() / 1000') + TIMEOUT_S)
        wait_until(lambda: page.clock.run_for(20) or page.is_hidden('#alarm'))
        page.evaluate(RECORD_EVENT_TIMES)
        wait_until(lambda: page.clock.run_for(20) or page.evaluate('window.drawMs'))
    wait_until(lambda: page.clock.run_for(300) or page.is_visible('#alarm'))
    assert page.evaluate('window.alarmMs - window.drawMs') < 900
    assert page.inner_text('#rate') == '\N{EN DASH}'
    page.clock.resume()
    wait_for_text(page, '#alarm', 'No new image is arriving from the camera.')
    wait_for_text(page, '#alarm', 'NO SIGNAL')
    with publish_frames(server.feeds[0], age_s=5):
        wait_for_text(page, '#alarm', 'VIDEO DELAYED')
    with publish_frames(server.feeds[0]):
        wait_for_video(page)


def test_page_with_a_token_warns_and_recovers_when_the_server_restarts(start_server, open_page):
    server = start_server('127.0.0.2', camera_names=('front', 'down'))
    page = open_page(server.urls[0], fragment='#view=raw&camera=1')
    with publish_frames(server.feeds[1]):
        wait_for_video(page)
        page.evaluate('window.isOriginalDocument = true')
        server.close()
    wait_for_text(page, '#alarm', 'The connection to the video computer is lost.')
    server = start_server('127.0.0.2', urlsplit(server.urls[0]).port)
    with publish_frames(server.feeds[0], lambda _: make_result(raw_rgb=(220, 0, 0))):
        wait_for_view(page, 'raw', 220)
        wait_for_video(page)
    assert page.evaluate('window.isOriginalDocument')


def test_only_the_selected_camera_of_a_visible_page_is_streamed(start_server, host, open_page):
    server = start_server(camera_names=('front', MARKUP))
    host.status = CameraStatus(warnings=(MARKUP,))
    page = open_page(server.urls[0])

    def wait_for_viewers(*expected):
        wait_until(lambda: tuple(feed.has_viewers for feed in server.feeds) == expected)

    with publish_frames(server.feeds[0]):
        wait_for_video(page)
        wait_for_viewers(True, False)
        page.keyboard.press('c')
        wait_for_viewers(False, True)
    wait_for_text(page, '#alarm:visible', 'NO SIGNAL')
    assert page.is_hidden('#enhanced'), "the first camera's image is still shown"
    for selector in '#camera-badge', '#warnings li':
        wait_for_text(page, selector, MARKUP)
    for is_hidden in True, False:
        page.evaluate(
            """(value) => {
              Object.defineProperty(document, 'hidden', { value, configurable: true });
              document.dispatchEvent(new Event('visibilitychange'));
            }""",
            is_hidden,
        )
        wait_for_viewers(False, not is_hidden)


def test_video_fills_the_window_and_every_control_is_a_touch_target(start_server, open_page):
    server = start_server(camera_names=('front', 'down'))
    measure_boxes = 'elements => elements.map((element) => element.getBoundingClientRect())'
    touch_sizes = (360, 700), (667, 375), (740, 360), (768, 1024), (940, 600), (1024, 768)
    for screen, sizes in (PHONE, touch_sizes), (LAPTOP, [(930, 600), (1130, 700), (1366, 768)]):
        page = open_page(server.urls[0], screen)
        page.wait_for_selector('#record:not([hidden])', state='attached')
        for width, height in sizes:
            page.set_viewport_size({'width': width, 'height': height})
            video, *controls = page.eval_on_selector_all('#enhanced, button, input', measure_boxes)
            assert (video['width'], video['height']) == (width, height)
            controls = [box for box in controls if box['width']]
            assert len(controls) >= 10
            for box in controls:
                assert min(box['width'], box['height']) >= 44, (width, height)
                assert 0 <= box['left'] < box['right'] <= width, (width, height)
                assert height / 2 < box['top'] < box['bottom'] <= height, (width, height)


def test_cmnet_live_serves_the_page_and_it_survives_a_frozen_and_a_killed_server(
    open_page, tmp_path
):
    camera_port, port = (find_free_port(socket.SOCK_STREAM) for _ in range(2))
    credentials = 'pilot:secret'
    source = f'rtsp://{credentials}@127.0.0.1:{camera_port}/video'
    options = '--host', '127.0.0.2', '--port', str(port), '--record', str(tmp_path / 'dive.mkv')
    command = [sys.executable, '-m', 'cmnet_ros', 'live', source, *options]

    @contextmanager
    def run_live():
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                line = next(line for line in process.stderr if 'http://' in line)
                yield process, line.split()[-1]
            finally:
                process.kill()

    with ExitStack() as stack:
        process, url = stack.enter_context(run_live())
        page = open_page(url)
        wait_for_text(page, '#warnings', f'rtsp://***@127.0.0.1:{camera_port}/video')
        assert 'secret' not in page.content()

        stack.enter_context(RtspServer(camera_port, credentials))
        wait_for_video(page)
        page.wait_for_selector('#recording-badge:text-is("Recording")')
        page.keyboard.press('r')
        page.wait_for_selector('#record[aria-pressed=false]', state='attached')
        page.keyboard.press('r')
        wait_until(lambda: len(list(tmp_path.glob('*.mkv'))) == 2)

        def is_snapshot_unchanged():
            archive = page.request.post(f'{url}cameras/0/snapshot').body()
            raw, enhanced = read_snapshot(io.BytesIO(archive))
            # The camera's BT.601 samples are rounded again when they are converted to BT.709.
            return np.abs(raw.astype(int) - enhanced).mean() < 1

        assert not is_snapshot_unchanged()
        page.keyboard.press('Shift')
        page.fill('#strength', '0')
        wait_until(is_snapshot_unchanged)

        process.send_signal(signal.SIGSTOP)  # Its sockets stay open, as with a broken cable.
        wait_for_text(page, '#alarm:visible', 'The connection to the video computer is lost.')
        process.kill()
        process.wait()
        assert stack.enter_context(run_live())[1] == url
        wait_for_video(page)
        page.wait_for_selector('#strength[style*="100%"]', state='attached')
