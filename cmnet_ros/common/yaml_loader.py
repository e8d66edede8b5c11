"""Reading of user-written YAML files. The launch file imports this, so keep its imports light."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from cmnet_ros.errors import InputError, make_read_error

_MAX_FILE_BYTES = 1 << 20


class YamlMapping(dict[Hashable, Any]):
    """A YAML mapping with the line number of each key."""

    line_numbers: dict[Hashable, int]


class UniqueKeyLoader(yaml.BaseLoader):
    """Load every scalar as a string, and reject duplicate keys, of which PyYAML keeps the last."""

    def construct_key(self, node: Any) -> str:
        return str(self.construct_scalar(node))

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> YamlMapping:
        mapping = YamlMapping()
        mapping.line_numbers = {}
        for key_node, value_node in node.value:
            key = self.construct_key(key_node)
            if key in mapping:
                raise yaml.MarkedYAMLError(None, None, f'duplicate key {key}', key_node.start_mark)
            mapping[key] = self.construct_object(value_node)
            mapping.line_numbers[key] = key_node.start_mark.line + 1
        return mapping


@contextmanager
def open_yaml_text(path: Path, tab_width: int = 8) -> Iterator[str]:
    """Yield the file's text, and convert YAML errors from the block to InputError."""
    try:
        with path.open('rb') as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise make_read_error(path, error) from None
    if len(content) > _MAX_FILE_BYTES:
        raise InputError(
            f'{path}: is over {_MAX_FILE_BYTES >> 20} MiB; check that it is the right file'
        )
    try:
        text = content.decode(yaml.reader.Reader(content).encoding)
        # Editors and web pages indent with tabs or no-break spaces, and YAML allows neither.
        yield text.replace('\N{NO-BREAK SPACE}', ' ').expandtabs(tab_width)
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f'{path}, line {line_number}: is not YAML ({error.problem}); '
            'check the indentation, tabs, colons, brackets and quotes'
        ) from None
    except (yaml.YAMLError, ValueError, OverflowError):  # The last two: an out-of-range \U escape.
        raise InputError(
            f'{path}: is not YAML text in UTF-8; save it with UTF-8 encoding'
        ) from None
    except RecursionError:
        raise InputError(f'{path}: is nested too deeply; check its anchors and brackets') from None
