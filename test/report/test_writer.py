import base64
import csv
import io
import random
import re

import pytest
from report.synthetic_frames import (
    make_frames_at_1_hz,
    make_lazy_frame,
    make_scene,
    make_uniform_frame,
    sample_frames,
)

from cmnet_ros.common.csv_export import escape_formula
from cmnet_ros.report.writer import render_csv, render_html
from cmnet_ros.settings.definitions import Settings


@pytest.mark.parametrize(
    ('name', 'cell'),
    [
        *((name, f"'{name}") for name in ('=1+1', '+1', '-1.jpg', '@SUM(A1)', '\tx', ' =1')),
        *((name, name) for name in ('épave 海.jpg', 'a,"b"\nc', '/cam-1/a=b')),
        ('a;=1+1', "a;'=1+1"),
        ('latin\udce9.jpg', 'latin\\udce9.jpg'),
    ],
)
def test_csv_escapes_formulas_in_names(name, cell):
    table = render_csv(sample_frames([make_lazy_frame(make_scene(), None, name, name)]))
    assert table.startswith(b'\xef\xbb\xbf')
    [row] = csv.DictReader(io.StringIO(table.decode('utf-8-sig'), newline=''))
    assert (row['camera'], row['file'], row['time_s']) == (cell, cell, '')


@pytest.mark.parametrize('separator', ',;\t')
def test_escaped_name_starts_no_formula_with_any_delimiter(separator):
    rng = random.Random(0)
    for _ in range(2000):
        name = ''.join(rng.choices('=+-@\t\r\n ;,"a', k=5))
        text = io.StringIO()
        csv.writer(text).writerow([1, escape_formula(name)])
        rows = csv.reader(io.StringIO(text.getvalue(), newline=''), delimiter=separator)
        assert not any(cell.lstrip().startswith(tuple('=+-@')) for row in rows for cell in row), (
            name
        )


def render_page(frames, title='dive'):
    return render_html(title, sample_frames(frames), [], ('dive.csv', b''), Settings()).decode()


def extract_first_chart(page):
    return base64.b64decode(re.search(r'svg\+xml;base64,([^"]+)', page)[1]).decode()


def test_zero_timestamps_are_charted_by_frame_number():
    page = render_page(make_lazy_frame(make_scene(), 0.0) for _ in range(40))
    assert 'so frames are identified by number' in page
    assert 'frame number' in extract_first_chart(page)


def test_black_frames_split_chart_line_and_are_listed_as_segment():
    frames = [make_scene()] * 2 + [make_uniform_frame(0)] * 2 + [make_scene()] * 2
    page = render_page(make_frames_at_1_hz(frames))
    dashed = re.search(r'<path d="([^"]+)"[^>]*stroke-dasharray', extract_first_chart(page))[1]
    assert re.findall('[ML]', dashed) == list('MLML')
    assert re.search(r'Too dark\s+0:02 to 0:03', re.sub('<[^>]+>', '', page))


def test_surrogate_in_title_is_backslash_escaped():
    assert 'caf\\udce9' in render_page(
        [make_lazy_frame(make_uniform_frame(0)[..., 0], 0.0)], title='caf\udce9'
    )
