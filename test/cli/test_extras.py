import re
import sys

import numpy as np
import pytest
from checkout import read_setup_arguments
from typer.testing import CliRunner

from cmnet_ros.cli.main import app
from cmnet_ros.common import extras
from cmnet_ros.errors import InputError


def get_error_message(command_line):
    with pytest.raises(InputError) as raised:
        CliRunner().invoke(app, command_line.split(), catch_exceptions=False)
    return str(raised.value)


@pytest.mark.parametrize(
    ('command_line', 'extra'),
    [
        ('enhance dive -o out --scheduler nowhere', 'cluster'),
        ('report dive -o out.html', 'report'),
        ('bench --plot out.png', 'report'),
        ('evaluate dive -o out', 'training'),
        ('export -o out.onnx', 'export'),
        ('train dive -o out.safetensors', 'training'),
        ('study --labelled dive', 'study'),
    ],
)
def test_install_hint_matches_extra_and_pins_numpy(monkeypatch, command_line, extra):
    monkeypatch.setattr(extras, 'find_spec', lambda _: None)
    message = get_error_message(command_line)
    assert f'`{extra}` extra' in message
    [required_packages] = re.findall(f'`pip install (.+) numpy=={np.__version__}`', message)
    extra_packages = {
        re.match(r'[\w-]+', requirement)[0]
        for requirement in read_setup_arguments()['extras_require'][extra]
    }
    assert set(required_packages.split()) <= extra_packages


def test_study_requires_scikit_image(monkeypatch):
    monkeypatch.setitem(sys.modules, 'skimage', None)
    assert re.match('study: needs .*scikit-image;', get_error_message('study --chart'))
