import pytest
import yaml
from checkout import REPOSITORY_ROOT

from cmnet_ros.errors import InputError
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.settings.parameter_file import read_parameter_file
from cmnet_ros.settings.schema import get_setting_specs, to_parameter_value


def format_table_row(setting):
    default = str(to_parameter_value(setting.default)).replace("'", '').lower() or "''"
    limits = '{:g} to {:g}'.format(*setting.limits) if setting.limits else ''
    dynamic = 'yes' if setting.dynamic else 'no'
    return f'| `{setting.name}` | `{default}` | {limits} | {dynamic} | {setting.description} |'


def test_manual_parameter_table_matches_the_declarations():
    manual = (REPOSITORY_ROOT / 'docs' / 'node.md').read_text()
    table = manual.split('<!-- parameters -->')[1].split('<!-- /parameters -->')[0]
    assert table.strip().splitlines()[2:] == [
        *map(format_table_row, get_setting_specs(Settings).values())
    ]


@pytest.mark.parametrize('name', ['onboard', 'topside'])
def test_bundled_configs_load_without_warnings(name):
    assert read_parameter_file(
        REPOSITORY_ROOT / 'config' / f'{name}.yaml', '/rov/cmnet', pytest.fail
    )


def test_web_host_is_loopback_by_default_and_must_be_an_address():
    assert (Settings().web__host, Settings().web__port) == ('127.0.0.1', 0)
    spec = get_setting_specs(Settings)['web.host']
    for address in 'localhost', '0.0.0.0', '::', '192.168.2.1':
        assert spec.parse_value(address) == address
    for text in '', 'topside.example', '192.168.2.1:8090':
        with pytest.raises(InputError, match=r'web\.host must be an IP address'):
            spec.parse_value(text)


def test_onboard_config_is_a_ros_parameter_file_with_both_tether_streams():
    document = yaml.safe_load((REPOSITORY_ROOT / 'config/onboard.yaml').read_text())
    parameters = document['/**']['ros__parameters']
    assert parameters['compressed'] == {'width': 1280, 'quality': 70, 'max_rate': 15.0}
    assert parameters['video'] == {'bitrate_kbps': 6000}
