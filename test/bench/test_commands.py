import sys

import pytest

from cmnet_ros.bench.commands import time_python_command
from cmnet_ros.errors import InputError


@pytest.mark.skipif(sys.platform != 'linux', reason='only Linux reports memory')
def test_row_measures_the_child_and_excludes_the_warm_up_run(tmp_path):
    code = (
        'import os, sys, time\n'
        'first = not os.path.exists(sys.argv[1])\n'
        'print(file=open(sys.argv[1], "a"), flush=True)\n'
        'buffer = b"x" * (200_000_000 if first else 60_000_000)\n'
        'time.sleep(0.3)'
    )
    row = time_python_command('child', None, ['-c', code, str(tmp_path / 'runs')], 2)
    assert len((tmp_path / 'runs').read_text()) == 3
    assert 60 < row.peak_mb < 120
    assert row.cpu_s < row.median_s <= row.slowest_s


def test_failed_command_reports_its_last_output_line():
    with pytest.raises(InputError, match=r'child: failed \(the disk is full\)'):
        time_python_command(
            'child', None, ['-c', 'print(1, flush=True); exit("the disk is full")'], 1
        )


def test_each_first_start_run_gets_an_empty_jit_cache(tmp_path, monkeypatch):
    monkeypatch.setenv('NUMBA_CACHE_DIR', str(tmp_path))
    code = (
        'import os, pathlib, sys\n'
        'entry = pathlib.Path(os.environ["NUMBA_CACHE_DIR"], "kernel")\n'
        'print(entry.exists(), file=open(sys.argv[1], "a"), flush=True)\n'
        'entry.touch()'
    )
    log = tmp_path / 'log'
    time_python_command('child', None, ['-c', code, str(log)], 2, is_jit_cache_empty=True)
    time_python_command('child', None, ['-c', code, str(log)], 1)
    assert log.read_text().split() == ['False', 'False', 'False', 'True', 'True']
