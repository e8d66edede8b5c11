import os
from pathlib import Path

import pytest

# On a loaded machine, OpenMP's spin-waiting slows small networks down a hundredfold.
os.environ.setdefault('OMP_NUM_THREADS', '1')

# Test directory: xdist group. ROS tests run serially, because two could select the same domain ID.
XDIST_GROUPS = {
    **dict.fromkeys(['bench', 'harness', 'install', 'launch', 'node'], 'dds'),
    'engine': 'engine',
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Assign xdist groups. Each other file is its own group, so its fixtures are built once."""
    for item in items:
        parts = item.path.relative_to(Path(__file__).parent).with_suffix('').parts
        group = XDIST_GROUPS.get(parts[0], '.'.join(parts))
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope='session')
def data_directory():
    directory = os.environ.get('CMNET_DATA')
    if not directory:
        pytest.skip('CMNET_DATA is not set to the directory of public test data')
    return Path(directory)
