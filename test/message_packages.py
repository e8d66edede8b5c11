"""Build the optional message packages, which have no wheels, with ROS's own code generators."""

import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np

# The fields of the upstream definitions, which determine the wire format and the type hash.
DEFINITIONS = {
    'foxglove_msgs/msg/CompressedVideo': (
        'builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format\n'
    ),
    'ffmpeg_image_transport_msgs/msg/FFMPEGPacket': (
        'std_msgs/Header header\nint32 width\nint32 height\nstring encoding\nuint64 pts\n'
        'uint8 flags\nbool is_bigendian\nuint8[] data\n'
    ),
}
_PREFIX = Path(sys.prefix)
_PYTHON_HEADERS = Path(sysconfig.get_path('include'))
_DEPENDENCIES = 'builtin_interfaces', 'std_msgs'
_TYPE_SUPPORTS = ['rosidl_typesupport_fastrtps_c', 'rosidl_typesupport_introspection_c']
# Module: class name, and the type supports that its output dispatches to.
_GENERATORS = {
    'rosidl_generator_c': ('GenerateC', None),
    'rosidl_generator_py': ('GeneratePython', ['rosidl_typesupport_c']),
    'rosidl_typesupport_c': ('GenerateCTypesupport', _TYPE_SUPPORTS),
    'rosidl_typesupport_fastrtps_c': ('GenerateFastRTPSCTypesupport', None),
    'rosidl_typesupport_introspection_c': ('GenerateIntrospectionCTypesupport', None),
}
# ROS loads each type support by its soname, which resolves only if it is already loaded.
_PRELOAD_SOURCE = """\
import ctypes, pathlib
for path in pathlib.Path(__file__).parent.glob('lib*.so'):
    ctypes.CDLL(str(path))
"""


def build_message_packages(cache_directory):
    """Return a directory for `sys.path` that has the packages which are not installed.

    It is empty without g++, Python's headers or the ROS wheels.
    """
    missing_types = [name for name in DEFINITIONS if not find_spec(name.partition('/')[0])]
    generator_path = _PREFIX / 'share/rosidl_generator_py/package.xml'
    required_paths = generator_path, _PYTHON_HEADERS / 'Python.h'
    if not (shutil.which('g++') and all(path.exists() for path in required_paths)):
        return cache_directory
    inputs = Path(__file__).read_text(), generator_path.read_text(), sys.version, sys.prefix
    directory = cache_directory / hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
    directory.mkdir(exist_ok=True)
    for type_name in missing_types:
        package = type_name.partition('/')[0]
        if not (directory / package).exists():
            with tempfile.TemporaryDirectory(dir=cache_directory) as staging_directory:
                package_directory = Path(staging_directory, package)
                _generate_sources(type_name, package_directory)
                _compile_sources(package_directory)
                package_directory.rename(directory / package)
    return directory


def _generate_sources(type_name, directory):
    package, _, relative_name = type_name.partition('/')
    (directory / 'msg').mkdir(parents=True)
    (directory / f'{relative_name}.msg').write_text(DEFINITIONS[type_name])
    (directory / '__init__.py').write_text(_PRELOAD_SOURCE)
    interface_files = [f'{directory}:{relative_name}.msg']
    include_paths = [f'{_PREFIX}/share/{name}' for name in _DEPENDENCIES]
    # `rosidl generate` fails, because the wheels register each generator twice.
    with mock.patch.dict(os.environ, AMENT_PREFIX_PATH=sys.prefix):
        for module, (class_name, type_supports) in _GENERATORS.items():
            options = {'typesupport_implementations': type_supports} if type_supports else {}
            generator = getattr(import_module(f'{module}.cli'), class_name)(module, **options)
            generator.generate(package, interface_files, include_paths, directory)


def _compile_sources(directory):
    """Link all sources into the extension module, and each type support as an alias of it."""

    def link_library(name, *arguments):
        flags = '-shared', '-fPIC', f'-Wl,--no-as-needed,-soname,{name},-rpath,$ORIGIN'
        subprocess.run(['gcc', *flags, '-o', name, *arguments], check=True, cwd=directory)

    ros_headers = _PREFIX / 'include'
    includes = '..', ros_headers, *ros_headers.iterdir(), _PYTHON_HEADERS, np.get_include()
    parts = 'rosidl_generator_c', 'rosidl_generator_py', *_TYPE_SUPPORTS
    libraries = [f'{dependency}__{part}' for dependency in _DEPENDENCIES for part in parts]
    libraries += 'rosidl_typesupport_c', 'rosidl_runtime_c', 'fastcdr', 'stdc++', *_TYPE_SUPPORTS
    module_name = f'{directory.name}_s__rosidl_typesupport_c.so'
    link_library(
        module_name,
        *directory.rglob('*.c'),
        *directory.rglob('*.cpp'),
        *(f'-I{path}' for path in includes),
        f'-L{_PREFIX}/lib',
        *(f'-l{name}' for name in libraries),
    )
    for type_support in _TYPE_SUPPORTS:
        link_library(f'lib{directory.name}__{type_support}.so', module_name)
