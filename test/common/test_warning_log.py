from types import SimpleNamespace

from cmnet_ros.common import warning_log


def test_a_repeated_warning_is_logged_every_30_seconds_and_is_active_until_it_stops(monkeypatch):
    now_s = 0.0
    monkeypatch.setattr(warning_log, 'time', SimpleNamespace(monotonic=lambda: now_s))
    logged = []
    log = warning_log.WarningLog(lambda message: logged.append((now_s, message)))
    log.report_warning('once')
    for now_s in range(70):  # noqa: B007
        log.report_warning('repeated')
    assert logged == [(0, 'once'), (0, 'repeated'), (31, 'repeated'), (62, 'repeated')]
    assert log.get_active_warnings() == ['repeated']
    now_s += 4
    assert log.get_active_warnings() == []
