import pytest
import yaml

from cmnet_ros.common.yaml_loader import open_yaml_text
from cmnet_ros.errors import InputError

VALID_YAML = 'site: récif\nlosses:\n  l1: 1\n'


@pytest.fixture
def load_yaml(tmp_path):
    def load_content(content):
        (tmp_path / 'mine.yaml').write_bytes(content)
        with open_yaml_text(tmp_path / 'mine.yaml') as text:
            return yaml.safe_load(text)

    return load_content


@pytest.mark.parametrize('encoding', ['utf-8', 'utf-8-sig', 'utf-16'])
@pytest.mark.parametrize('space', [' ', '\t', '\N{NO-BREAK SPACE}'])
def test_tabs_and_no_break_spaces_are_accepted_in_each_encoding(load_yaml, encoding, space):
    content = VALID_YAML.replace(' ', space).replace('\n', '\r\n').encode(encoding)
    assert load_yaml(content) == {'site': 'récif', 'losses': {'l1': 1}}


@pytest.mark.parametrize(
    ('content', 'message'),
    [
        (VALID_YAML.encode('cp1252'), ': is not YAML text in UTF-8'),
        (rb'a: "\UFFFFFFFF"', ': is not YAML text'),
        (b'a: 1\n b: 2', ', line 2: is not YAML .*indentation'),
        (b'- ' * 5000, ': is nested too deeply'),
        (b'#' * (2**20 + 1), ': is over 1 MiB'),
    ],
    ids=['cp1252', 'escape', 'indented', 'deep', 'huge'],
)
def test_error_names_file_and_cause(load_yaml, content, message):
    with pytest.raises(InputError, match=f'mine.yaml{message}'):
        load_yaml(content)
