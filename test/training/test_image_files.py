import random
from pathlib import Path

import pytest

from cmnet_ros.errors import InputError
from cmnet_ros.training.image_files import read_file_list


@pytest.fixture
def list_path(tmp_path):
    return tmp_path / 'list.txt'


def test_file_list_ignores_comments_whitespace_separators_and_bom(list_path):
    rng = random.Random(0)
    names = ['12.jpg', 'dive 2/récif.png', '7.JPG']
    for _ in range(200):
        lines = []
        for name in names:
            variant = (rng.choice(['', './']) + name).replace('/', rng.choice('/\\'))
            lines += rng.choices(['', ' \t', '# a comment'], k=rng.randrange(3))
            padded = rng.choice(['', ' ']) + variant + rng.choice(['', ' ', '\t'])
            lines += [padded] * rng.randint(1, 2)
        newline = rng.choice(['\n', '\r\n', '\r'])
        text = newline.join(lines) + rng.choice(['', newline])
        list_path.write_bytes(text.encode(rng.choice(['utf-8', 'utf-8-sig'])))
        assert read_file_list(list_path) == names


@pytest.mark.parametrize(
    ('content', 'message'),
    [
        (b'', 'the list is empty'),
        (b'\n# a comment\n', 'the list is empty'),
        ('1.jpg'.encode('utf-16'), 'save the list as UTF-8'),
        ('1.jpg'.encode('utf-16-le'), 'expected a path inside'),
        (b'/data/LSUI/input/1.jpg', 'expected a path inside'),
        (b'C:\\LSUI\\input\\1.jpg', 'expected a path inside'),
        (b'../input/1.jpg', 'expected a path inside'),
    ],
)
def test_invalid_file_list_is_rejected(list_path, content, message):
    list_path.write_bytes(content)
    with pytest.raises(InputError, match=f'list.txt: .*{message}'):
        read_file_list(list_path)


def test_missing_file_list_is_rejected(list_path):
    with pytest.raises(InputError, match=r'list\.txt: .*No such file'):
        read_file_list(list_path)


def test_bundled_splits_are_disjoint():
    splits = Path(__file__).parents[2] / 'config/splits'
    train, held_out = (
        set(read_file_list(splits / f'lsui_{split}.txt')) for split in ('train', 'val')
    )
    assert (len(train), len(held_out), train & held_out) == (3408, 243, set())
