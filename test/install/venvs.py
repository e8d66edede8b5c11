"""Venvs built from symlinks to this venv's packages, which avoids reinstalling them."""

import site
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

from checkout import read_setup_arguments
from packaging.requirements import Requirement

RUNTIME_REQUIREMENTS = {
    Requirement(line).name for line in read_setup_arguments()['install_requires']
}
_SITE_PACKAGES = Path(sysconfig.get_path('purelib'))


def get_site_packages(prefix):
    return prefix / _SITE_PACKAGES.relative_to(sys.prefix)


def resolve_dependencies(names):
    """Return the transitive dependencies, following extras, which list PyTorch's CUDA libraries."""
    visited = set()
    pending = [(name, '') for name in names]
    while pending:
        name, extra = key = pending.pop()
        if key not in visited:
            visited.add(key)
            for requirement in map(Requirement, metadata.requires(name) or ()):
                if not requirement.marker or requirement.marker.evaluate({'extra': extra}):
                    pending += [
                        (requirement.name, required_extra)
                        for required_extra in ('', *requirement.extras)
                    ]
    return {name for name, _ in visited}


def get_distribution_files(names):
    """Return the top-level site-packages entries of the named distributions."""
    distributions = map(metadata.distribution, names)
    return {dist.locate_file(file.parts[0]) for dist in distributions for file in dist.files or ()}


def get_files_excluding(names):
    return set(_SITE_PACKAGES.iterdir()) - get_distribution_files(names)


def link_packages(files, prefix):
    directory = get_site_packages(prefix)
    directory.mkdir(parents=True, exist_ok=True)
    for file in files:
        # A .pth file could add the checkout to sys.path.
        if file.name not in ('..', '__pycache__') and not file.match('*.pth'):
            (directory / file.name).symlink_to(file)


def make_venv(prefix, files):
    """Create a venv with this venv's access to system site-packages, and return its interpreter."""
    venv.create(prefix, system_site_packages=sys.base_prefix in site.PREFIXES, symlinks=True)
    link_packages(files, prefix)
    (prefix / 'COLCON_IGNORE').touch()
    return prefix / 'bin' / 'python3'
