import io
import re

from rich.console import Console

from cmnet_ros.common.progress import SubProgress, show_progress


def capture_output(title, report_progress, is_terminal):
    output = io.StringIO()
    clock = [0.0]
    console = Console(
        file=output,
        force_terminal=is_terminal,
        force_interactive=is_terminal,
        width=80,
        get_time=lambda: clock[0],
        _environ={'TERM': 'xterm'},
    )
    with show_progress(title, console) as progress:
        report_progress(progress, clock)
    return output.getvalue()


def make_constant_rate_reporter(duration_s):
    def report_progress(progress, clock):
        for second in range(1, duration_s + 1):
            clock[0] = float(second)
            progress.update(second / 100)

    return report_progress


def test_terminal_shows_literal_title_and_remaining_time():
    text = capture_output('[red]dive[/b]', make_constant_rate_reporter(25), is_terminal=True)
    assert '[red]dive[/b]' in text
    assert re.search(r'25%.*0:01:1[56].* left', text)


def test_log_output_is_rate_limited():
    lines = capture_output('dive', make_constant_rate_reporter(100), is_terminal=False).splitlines()
    assert 5 <= len(lines) <= 10
    assert re.fullmatch(r'dive: 10%, 0:01:3[01] left', lines[0])


def test_short_task_logs_nothing():
    assert capture_output('dive', lambda progress, _: progress.update(0.5), is_terminal=False) == ''


def test_warning_is_escaped_and_not_wrapped():
    name = 'récif [/b] :smile: ' + 'x' * 99
    text = capture_output(
        '', lambda progress, _: progress.warn(f'{name}\x1b[2J\udce9'), is_terminal=False
    )
    assert text == name + r'\x1b[2J\udce9' + '\n'


def test_subprogress_maps_to_parent_range():
    text = capture_output(
        '', lambda progress, _: SubProgress(progress, 0.5, 0.2).update(0.5), is_terminal=True
    )
    assert '60%' in text
