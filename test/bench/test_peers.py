from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from rich.console import Console

from cmnet_ros.bench import peers
from cmnet_ros.bench.config import BaselineModel
from cmnet_ros.bench.peer_models import load_network
from cmnet_ros.bench.report import build_table
from cmnet_ros.bench.timing import Timing
from cmnet_ros.errors import InputError
from cmnet_ros.media.image import Size

FRAME = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8)
GAINS = 3.0, 1.0, -1.0


class Gains(torch.nn.Module):
    def forward(self, rgb):
        return rgb * torch.tensor(GAINS).view(1, 3, 1, 1)


def write_onnx(path, height, width, operator='Mul(rgb, gains)'):
    text = f"""<ir_version: 8, opset_import: ["" : 17]>
        peer (float[1, 3, {height}, {width}] rgb) => (float[1, C, Y, X] out)
        <float[1, 3, 1, 1] gains = {{{', '.join(map(str, GAINS))}}}> {{ out = {operator} }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    return path


@pytest.fixture(scope='module')
def exported_file(tmp_path_factory):
    path = tmp_path_factory.mktemp('peer') / 'gains.pt2'
    torch.export.save(torch.export.export(Gains(), (torch.zeros(1, 3, 64, 96),)), path)
    return path


def test_every_runtime_returns_clipped_uint8_output(exported_file, tmp_path):
    networks = [
        load_network(path, 1) for path in (exported_file, write_onnx(tmp_path / 'a.onnx', 'H', 'W'))
    ]
    results = [
        network.enhance(runtime, FRAME) for network in networks for runtime in network.runtimes
    ]
    assert len(results) == 3
    assert all(np.array_equal(result, np.clip(FRAME * GAINS, 0, 255)) for result in results)
    assert [network.accepts_size(Size(64, 96)) for network in networks] == [False, True]


def test_fastest_runtime_is_used_at_supported_sizes(
    small_config, exported_file, tmp_path, monkeypatch
):
    def time_with_fixed_results(cases, *_, **__):
        costs_ms = {'engine': 2, 'peer': 50, (exported_file, 'PyTorch, channels last'): 50}
        return {name: Timing(5, costs_ms.get(name, 80), 99, 99) for name in cases}

    monkeypatch.setattr(peers, 'time_interleaved', time_with_fixed_results)
    files = write_onnx(tmp_path / 'a.onnx', 64, 96), exported_file
    config = replace(
        small_config,
        sizes=(Size(96, 64), Size(32, 32)),
        peers=tuple(BaselineModel('[/v2]', file) for file in files),
    )
    classic, peer, small_classic = peers.benchmark_baseline_models(config)
    assert (classic.peer, small_classic.peer, small_classic.size) == ('classic', 'classic', '32x32')
    assert (peer.runtime, peer.vs_cmnet) == ('PyTorch, channels last', 25)
    with (console := Console(width=200)).capture() as capture:
        console.print(build_table([peer]))
    assert '[/v2]' in capture.get()


def test_unsupported_input_shape_raises_before_timing(small_config, tmp_path):
    peer = BaselineModel('theirs', write_onnx(tmp_path / 'a.onnx', 256, 256))
    with pytest.raises(InputError, match=r'has input shape \(1, 3, 256, 256\).* at 96x64'):
        peers.check_baseline_models(replace(small_config, peers=(peer,)))


def test_wrong_output_shape_raises_input_error(tmp_path):
    network = load_network(write_onnx(tmp_path / 'a.onnx', 64, 96, 'GlobalMaxPool(rgb)'), 1)
    with pytest.raises(InputError, match=r'output shape \(1, 3, 1, 1\)'):
        network.enhance('ONNX Runtime', FRAME)


@pytest.mark.parametrize('name', ['a.onnx', 'a.pt2'])
def test_corrupt_file_error_names_the_file(tmp_path, name):
    (tmp_path / name).write_bytes(b'version https://git-lfs')
    with pytest.raises(InputError, match=f'{name}: loading or inference failed'):
        load_network(tmp_path / name, 1)


def test_peer_argument_parsing(tmp_path):
    (path := tmp_path / 'n=4.onnx').touch()
    assert BaselineModel.from_argument('Their net=~/a=b.onnx') == BaselineModel(
        'Their net', Path.home() / 'a=b.onnx'
    )
    assert BaselineModel.from_argument('models/theirs.pt2') == BaselineModel(
        'theirs', Path('models/theirs.pt2')
    )
    assert BaselineModel.from_argument(str(path)) == BaselineModel('n=4', path)
