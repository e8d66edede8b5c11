import json
import os
import re
import shutil
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from cmnet_ros.bench.suites import DEFAULT_SUITES, OPTIONAL_SUITES, SUITES
from cmnet_ros.cli.main import app
from cmnet_ros.errors import InputError


def run_bench(*arguments):
    command = ['bench', *map(str, arguments)]
    return CliRunner().invoke(app, command, catch_exceptions=False).output


def test_node_suite_is_skipped_without_ros(small_config, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, 'rclpy', None)
    path = tmp_path / 'results.json'
    options = '--size', '480P', '--seconds', 0.1, '--video', small_config.video, '--json', path
    output = run_bench('engine,node', *options)
    report = json.loads(path.read_text())
    [row] = report['rows']['engine']
    assert row['size'] == '640x480'
    *_, vs_classic, _, _ = re.search('640x480.*', output)[0].split()
    assert float(vs_classic) == pytest.approx(row['vs_classic'], rel=0.005, abs=0.005)
    assert report['machine']['versions']['numpy'] == np.__version__
    assert 'ROS 2 is missing' in report['left_out']['node']
    assert re.search('node: skipped.*ROS 2 is missing', output)


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (['engin'], 'choose from engine'),
        (['--size', '8k'], 'choose from 480p'),
        (['--encoding', 'vp9'], 'choose from rgb8'),
        (['--video', 'absent.mp4'], 'no such file'),
        (['--peer', 'theirs=absent.onnx'], 'no such file'),
        (['--peer', 'theirs='], 'form NAME=FILE'),
        (['--peer', f'theirs={__file__}'], 'export it as .onnx or .pt2'),
        (['--peer', 'classic=a.onnx'], 'choose another name'),
        (['--plot', 'speed.txt'], 'must end in .png'),
        (['--json', __file__], 'pass --overwrite'),
        (['--plot', f'{__file__}/speed.png'], 'cannot be written'),
    ],
)
def test_invalid_argument_raises_input_error(arguments, message):
    with pytest.raises(InputError, match=message):
        run_bench(*arguments)


@pytest.mark.parametrize(
    ('output', 'message'),
    [('dive.mp4', 'is the input'), ('rov.yaml', 'is the input'), ('pipe', 'not a plain file')],
)
def test_overwrite_does_not_replace_an_input_or_a_fifo(small_config, tmp_path, output, message):
    video = shutil.copy(small_config.video, tmp_path / 'dive.mp4')
    (config := tmp_path / 'rov.yaml').touch()
    os.mkfifo(tmp_path / 'pipe')
    with pytest.raises(InputError, match=message):
        run_bench('--video', video, '--config', config, '--json', tmp_path / output, '--overwrite')


def test_plot_option_implies_the_peers_suite(small_config, tmp_path):
    path = tmp_path / 'speed.svg'
    run_bench(
        'stages', '--size', '480p', '--seconds', 0.1, '--video', small_config.video, '--plot', path
    )
    assert all(f' {name} -->' in path.read_text() for name in ('cmnet', 'classic', '640x480'))


def test_help_lists_default_and_optional_suites():
    output = run_bench('--help').partition('Arguments')[2].partition('Options')[0]
    words = (re.findall(r'[\w-]+', part) for part in output.split('optional:'))
    listed_suites = [[word for word in part if word in SUITES] for part in words]
    assert listed_suites == [list(DEFAULT_SUITES), list(OPTIONAL_SUITES)]
