import cv2
import numpy as np
import pytest
from browsers import LAPTOP, PHONE, launch_chromium
from cli.cli_helpers import write_file, write_test_image, write_test_video
from offline.bag_helpers import make_job
from offline.video_helpers import RecordingProgress

from cmnet_ros.report.writer import write_report

MARKUP_NAME = '"><img src=x onerror=alert(1)><script>alert(2) $\\x$ {{7*7}} 海é' + 'w' * 80


@pytest.fixture(scope='module')
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope='module')
def report(browser, tmp_path_factory):
    directory = tmp_path_factory.mktemp('report')
    dive = directory / MARKUP_NAME
    page = directory / f'{MARKUP_NAME}.html'
    write_test_video(dive / f'{MARKUP_NAME}.mp4')
    write_test_image(dive / f'{MARKUP_NAME}.png')
    write_file(dive / f'{MARKUP_NAME}.jpg', b'not an image')
    write_report(dive, page, make_job(), RecordingProgress())
    return page


@pytest.fixture
def open_report(browser, report):
    """Open the report, and assert on teardown that it made no request and logged no error."""
    events = []

    def open_report(screen):
        page = browser.new_page(offline=True, **screen)
        page.on(
            'request', lambda request: request.url.startswith('data:') or events.append(request.url)
        )
        for name in 'console', 'pageerror':
            page.on(name, lambda event: events.append(str(event)))
        page.on('dialog', lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        page.goto(report.as_uri())
        return page

    yield open_report
    assert [event.partition(':')[0] for event in events] == ['file'], events
    for context in browser.contexts:
        context.close()


def drag_with_mouse(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()


def drag_with_finger(page, start, end):
    send = page.context.new_cdp_session(page).send
    for step, (x, y) in enumerate(np.linspace(start, end, 5).tolist()):
        event_type = 'touchMove' if step else 'touchStart'
        send('Input.dispatchTouchEvent', {'type': event_type, 'touchPoints': [{'x': x, 'y': y}]})
    send('Input.dispatchTouchEvent', {'type': 'touchEnd', 'touchPoints': []})


def press_keys(page, *_):
    page.locator('.slider input').first.focus()
    for _ in range(3):
        page.keyboard.press('PageUp')


@pytest.mark.parametrize(
    ('screen', 'move_slider'),
    [(LAPTOP, drag_with_mouse), (PHONE, drag_with_finger), (LAPTOP, press_keys)],
)
def test_slider_reveals_input_frame_up_to_its_position(open_report, screen, move_slider):
    def capture_row():
        pixels = cv2.imdecode(np.frombuffer(slider.screenshot(), np.uint8), cv2.IMREAD_COLOR)
        return pixels[len(pixels) * 3 // 4].astype(int)

    page = open_report(screen)
    slider = page.locator('.slider').first
    initial_row = capture_row()
    box = slider.bounding_box()
    y = box['y'] + box['height'] / 2
    move_slider(page, *((box['x'] + fraction * box['width'], y) for fraction in (0.5, 0.8)))
    changed = np.abs(capture_row() - initial_row).max(axis=1)[4:-4] > 0
    columns = (np.flatnonzero(changed) + 4) / len(initial_row)
    assert (columns.min(), columns.max(), changed.mean()) == pytest.approx(
        (0.5, 0.8, 0.3), abs=0.03
    )


@pytest.mark.parametrize('screen', [LAPTOP, PHONE])
def test_names_are_escaped_and_page_fits_viewport(open_report, screen):
    page = open_report(screen)
    assert page.title() == f'Dive report: {MARKUP_NAME}'
    assert page.locator('section h2').all_inner_texts() == [MARKUP_NAME, f'{MARKUP_NAME}.mp4']
    assert f'{MARKUP_NAME}.png' in page.locator('.sliders').first.inner_text()
    assert f'{MARKUP_NAME}.jpg' in page.locator('#warnings').inner_text()
    assert page.locator('script').count() == 1
    assert set(page.evaluate('[...document.images].map(image => image.naturalWidth > 0)')) == {True}
    assert page.evaluate('document.documentElement.scrollWidth') == screen['viewport']['width']


def test_embedded_csv_matches_csv_file(open_report, report):
    page = open_report(LAPTOP)
    with page.expect_download() as download:
        page.get_by_text('Download').click()
    assert download.value.path().read_bytes() == report.with_suffix('.csv').read_bytes()
