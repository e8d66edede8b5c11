"""Chromium, for the tests of the dive report and of the pilot's page."""

from contextlib import contextmanager

import pytest

from cmnet_ros.bench.chromium import OFFLINE_FLAGS, find_chromium

LAPTOP = {'viewport': {'width': 1366, 'height': 768}}
PHONE = {'viewport': {'width': 360, 'height': 700}, 'has_touch': True, 'is_mobile': True}


@contextmanager
def launch_chromium():
    playwright = pytest.importorskip('playwright.sync_api', reason='Playwright is not installed')
    if not (executable := find_chromium()):
        pytest.skip('Chromium is not installed')
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=executable, args=OFFLINE_FLAGS)
