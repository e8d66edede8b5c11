"""The manual's links resolve, and its commands and examples are valid."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
import torch
from checkout import REPOSITORY_ROOT
from markdown_it import MarkdownIt
from typer.main import get_command

from cmnet_ros.cli.main import app
from cmnet_ros.settings.parameter_file import PARAMETERS
from cmnet_ros.training.recipe_file import read_recipe

PAGES = sorted([*REPOSITORY_ROOT.glob('*.md'), *REPOSITORY_ROOT.glob('docs/*.md')])
for_each_page = pytest.mark.parametrize('page', PAGES, ids=lambda page: page.name)


def parse_blocks(page):
    return MarkdownIt().enable('table').parse(page.read_text('utf-8'))


def find_tokens(page, *token_types):
    tokens = (token for block in parse_blocks(page) for token in (block, *(block.children or ())))
    return [token for token in tokens if token.type in token_types]


def extract_code(page):
    """Return all code blocks and inline code, with continuation lines joined."""
    text = '\n'.join(token.content for token in find_tokens(page, 'fence', 'code_inline'))
    return text.replace('\\\n', ' ')


def get_examples(name, language):
    return [
        token.content
        for token in find_tokens(REPOSITORY_ROOT / name, 'fence')
        if token.info == language
    ]


def find_in_code(pattern):
    return sorted({match for page in PAGES for match in re.findall(pattern, extract_code(page))})


def get_links(page):
    """Yield the file and the anchor of each link into the repository."""
    for token in find_tokens(page, 'link_open', 'image'):
        url = urlsplit(token.attrs.get('href') or token.attrs['src'])
        if not url.scheme:
            yield (page.parent / unquote(url.path)).resolve() if url.path else page, url.fragment


def get_anchors(page):
    """Return the anchors that GitHub generates from the headings."""
    parsed = parse_blocks(page)
    titles = (
        parsed[i + 1].content for i, token in enumerate(parsed) if token.type == 'heading_open'
    )
    return {re.sub(r'[^\w\- ]', '', title.lower()).replace(' ', '-') for title in titles}


@for_each_page
def test_link_targets_and_anchors_exist(page):
    broken_links = [
        f'{file.name}#{anchor}'
        for file, anchor in get_links(page)
        if not file.exists() or (anchor and anchor not in get_anchors(file))
    ]
    assert broken_links == []


def test_readme_links_to_every_page():
    linked = {file.name for file, _ in get_links(REPOSITORY_ROOT / 'README.md')}
    assert {page.name for page in REPOSITORY_ROOT.glob('docs/*.md')} - linked == set()


@for_each_page
def test_commands_and_their_options_exist(page):
    options_by_command = {
        name: {'--help', *(flag for parameter in command.params for flag in parameter.opts)}
        for name, command in get_command(app).commands.items()
    }
    calls = re.findall(
        r'(?:^|bin/|-m |--no-python )cmnet(?:_ros)? ([a-z]+)([^#|&\n]*)',
        extract_code(page),
        re.MULTILINE,
    )
    for name, arguments in calls:
        assert name in options_by_command
        assert set(re.findall(r'(?<= )--?[a-z][\w-]*', arguments)) <= options_by_command[name]


@for_each_page
def test_commands_in_a_code_block_have_distinct_outputs(page):
    for block in find_tokens(page, 'fence'):
        outputs = re.findall(r' -o (\S+)', block.content)
        assert sorted(outputs) == sorted(set(outputs))


@pytest.mark.parametrize(('name', 'raw_value'), find_in_code(r'ros2 param set /cmnet (\S+) (\S+)'))
def test_ros2_param_set_examples_use_dynamic_parameters_and_valid_values(name, raw_value):
    assert PARAMETERS[name].dynamic
    assert str(PARAMETERS[name].parse_value(raw_value)).lower() in (raw_value, f'{raw_value}.0')


@pytest.mark.parametrize('name', find_in_code(r'--recipe ([a-z][\w/-]*)(?=\s|$)'))
def test_referenced_recipe_is_bundled(name):
    assert read_recipe(Path(name))


def test_recipe_example_parses(tmp_path):
    [example] = get_examples('docs/training.md', 'yaml')
    (tmp_path / 'custom.yaml').write_text(example)
    assert read_recipe(tmp_path / 'custom.yaml')['learning_rate'] == 0.0001


@pytest.mark.parametrize('name', ['README.md', 'docs/library.md'])
def test_python_examples_produce_an_image(name):
    rgb = np.random.default_rng(0).integers(0, (60, 180, 200), (48, 64, 3), np.uint8)
    names = {'rgb': rgb, 'bgr': rgb[..., ::-1], 'buffer': np.empty_like(rgb), 'stamp_s': 0.0}
    names |= {'torch': torch, 'device': 'cpu', 'frames': [(1.0, rgb)], 'detector': torch.mean}
    for example in get_examples(name, 'python'):
        exec(example, names)
    images = [names[key] for key in ('enhanced', 'better') if key in names]
    assert images
    for image in images:
        assert image.shape == rgb.shape
        assert not np.array_equal(image, rgb)
