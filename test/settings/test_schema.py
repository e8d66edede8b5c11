import random

import pytest

from cmnet_ros.errors import InputError
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.settings.schema import (
    get_setting_specs,
    parse_size,
    to_parameter_value,
    update_settings,
)

SPECS = get_setting_specs(Settings)


@pytest.mark.parametrize(
    ('name', 'raw_value', 'expected'),
    [
        ('strength', 1, 1.0),
        ('strength', ' .5 ', 0.5),
        ('resolution', 128.0, 128),
        ('resolution', 'Auto', None),
        ('enabled', 'False', False),
        ('enabled', 1, True),
        ('weights', 7, '7'),
        ('topics', 'a/image', ('a/image',)),
        ('topics', '[\'a/image\', "/b/image"]', ('a/image', '/b/image')),
        ('topics', 'a/image, b/image;c/image', ('a/image', 'b/image', 'c/image')),
        ('topics', ['a/image ', 'b/image'], ('a/image', 'b/image')),
        ('compressed.quality', '70', 70),
    ],
)
def test_value_is_converted_to_the_declared_type(name, raw_value, expected):
    value = SPECS[name].parse_value(raw_value)
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ('name', 'raw_value'),
    [
        ('strength', True),
        ('strength', '0,5'),
        ('strength', 'inf'),
        ('output_width', 640.5),
        ('output_width', -1),
        ('topics', []),
        ('topics', 5),
        ('topics', 'camera//image'),
        ('weights', ['a', 'b']),
        ('bit_depth', 17),
    ],
)
def test_invalid_value_error_names_the_setting(name, raw_value):
    with pytest.raises(InputError, match=f'^{name}[: ]'):
        SPECS[name].parse_value(raw_value)


def test_defaults_round_trip_through_ros_parameter_values():
    parameters = {name: to_parameter_value(setting.default) for name, setting in SPECS.items()}
    assert update_settings(Settings(), parameters) == Settings()


def test_random_text_is_rejected_or_round_trips():
    rng = random.Random(0)
    tokens = [*'019.-+e_ ,[]/"é', 'nan', 'auto', 'true', 'cuda', 'cam', '64']
    accepted_count = 0
    for _ in range(3000):
        setting = rng.choice(list(SPECS.values()))
        try:
            value = setting.parse_value(''.join(rng.choices(tokens, k=rng.randrange(4))))
        except InputError:
            continue
        accepted_count += 1
        assert setting.parse_value(to_parameter_value(value)) == value
    assert accepted_count > 100


@pytest.mark.parametrize(
    'raw_value', ['640x480', ' 640 X 480 ', '640\u00d7480', '640*480', '640, 480']
)
def test_size_accepts_common_separators(raw_value):
    assert parse_size('--size', raw_value) == (640, 480)


@pytest.mark.parametrize(
    'raw_value', ['1080p', '640', '0x480', '640x480x3', '9' * 5000 + 'x1'], ids=len
)
def test_invalid_size_is_rejected(raw_value):
    with pytest.raises(InputError, match=r'--size must be .* write it as 1920x1080'):
        parse_size('--size', raw_value)
