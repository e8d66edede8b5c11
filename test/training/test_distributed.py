import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from cmnet_ros.model.weights_file import read_weights

pytestmark = pytest.mark.usefixtures('_require_muon')

# Each rank has its own output path, to show which ranks write, and saves its final model.
WORKER_SCRIPT = """
import sys
from pathlib import Path
from cmnet_ros.model.factory import save_weights
from cmnet_ros.common.progress import WarningCollector
from cmnet_ros.training import checkpoint, dataset, distributed, recipe, run

sys.modules['tensorboard'] = None
trainers = []
Trainer = run.Trainer
run.Trainer = lambda *arguments: trainers.append(Trainer(*arguments)) or trainers[-1]
data = dataset.read_dataset(Path('LSUI'), None, None, False)
hyperparameters = recipe.Recipe(epochs=2, resolutions={64: 1})

class InterruptingProgress(WarningCollector):
    def update(self, fraction):
        if fraction == 1:
            raise TimeoutError

with distributed.init_distributed() as process:
    def train(name, progress):
        outputs = checkpoint.OutputPaths(Path(f'rank{process.rank}', name))
        list(run.TrainingRun(data, hyperparameters, outputs, process).train_epochs(progress))
        save_weights(trainers[-1].model, Path(f'{name}{process.rank}'))

    train('uninterrupted', WarningCollector())
    try:
        train('resumed', InterruptingProgress())
    except TimeoutError:
        assert Path(f'rank{process.rank}/resumed.checkpoint').exists() == process.is_main_process
        train('resumed', WarningCollector())
"""


@pytest.mark.skipif(sys.platform != 'linux', reason='the loopback interface name is Linux-specific')
def test_two_ranks_stay_in_sync_resume_exactly_and_only_rank_0_writes(
    dataset_directory,
):
    root = dataset_directory.parent
    (root / 'worker.py').write_text(WORKER_SCRIPT)
    with socket.create_server(('127.0.0.1', 0)) as probe:
        port = probe.getsockname()[1]
    package = str(Path(__file__).parents[2])
    environment = os.environ | {
        'GLOO_SOCKET_IFNAME': 'lo',
        'CUDA_VISIBLE_DEVICES': '',
        'PYTHONWARNINGS': 'error:Grad strides',
        'OMP_NUM_THREADS': '1',
        'PYTHONPATH': os.pathsep.join([package, *sys.path]),
    }
    torchrun = [sys.executable, '-m', 'torch.distributed.run', '--nproc-per-node=2']
    address = ['--master-addr=127.0.0.1', '--local-addr=127.0.0.1', f'--master-port={port}']
    command = [*torchrun, *address, 'worker.py']
    subprocess.run(command, cwd=root, env=environment, check=True, timeout=300)
    names = (
        'uninterrupted0',
        'uninterrupted1',
        'resumed0',
        'resumed1',
        'rank0/uninterrupted',
        'rank0/resumed',
    )
    assert len({read_weights(root / name).checksum for name in names}) == 1
    assert not (root / 'rank1').exists()
