"""The `cmnet train` command."""

import os
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from cmnet_ros.cli.options import add_setting_options, parse_path
from cmnet_ros.cli.signals import handle_stop_signals
from cmnet_ros.common.extras import require_extra
from cmnet_ros.errors import InputError
from cmnet_ros.settings.definitions import Settings
from cmnet_ros.training.recipe import (
    CLEAR_IMAGE_FINE_TUNING_RECIPE,
    FINE_TUNING_RECIPE,
    MAX_SEED,
    Recipe,
)

if TYPE_CHECKING:
    from cmnet_ros.model.weights_file import Weights
    from cmnet_ros.training.run import TrainingRun

_BUNDLED_NAME = 'shipped'
_DATA_HELP = 'Directory with image pairs in raw/ and ref/ or, with --from, with only clear images.'
_OUTPUT_HELP = 'Weights file to write after each epoch, such as tuned.safetensors.'
_FILES_HELP = 'Text file that lists the training images, one per line. Default: all images.'
_VALIDATION_HELP = 'Text file that lists the validation images, which are not trained on.'
_FROM_HELP = (
    f'Weights file to fine-tune, or `{_BUNDLED_NAME}` for the bundled weights. '
    'Default: train from scratch.'
)
_RECIPE_HELP = 'Hyperparameters: a YAML file, or the name of a bundled recipe such as `paper`.'
_EPOCHS_HELP = 'Number of epochs. Overrides the recipe.'
_SEED_HELP = 'Random seed. Overrides the recipe.'


@add_setting_options('threads')
def train(
    data: Annotated[Path, Argument(metavar='DATA', help=_DATA_HELP)],
    output: Annotated[
        Path, Option('--output', '-o', metavar='FILE', parser=parse_path, help=_OUTPUT_HELP)
    ],
    files: Annotated[Path | None, Option(metavar='LIST', help=_FILES_HELP)] = None,
    validation: Annotated[Path | None, Option(metavar='LIST', help=_VALIDATION_HELP)] = None,
    weights_name: Annotated[
        str | None, Option('--from', metavar='WEIGHTS', help=_FROM_HELP)
    ] = None,
    recipe_path: Annotated[
        Path | None, Option('--recipe', metavar='FILE', help=_RECIPE_HELP)
    ] = None,
    epochs: Annotated[int | None, Option(min=1, metavar='N', help=_EPOCHS_HELP)] = None,
    seed: Annotated[int | None, Option(min=0, max=MAX_SEED, metavar='N', help=_SEED_HELP)] = None,
    overwrite: Annotated[bool, Option('--overwrite', help='Replace existing weights.')] = False,
    *,
    settings: Settings,
) -> None:
    """Train or fine-tune the network. Repeat the command to resume an interrupted run."""
    require_extra('train', 'training', 'torch', 'pydantic')
    import torch

    from cmnet_ros.engine.options import resolve_thread_count
    from cmnet_ros.model.weights_file import read_weights
    from cmnet_ros.training import migration
    from cmnet_ros.training.checkpoint import OutputPaths, read_checkpoint
    from cmnet_ros.training.dataset import read_dataset
    from cmnet_ros.training.distributed import init_distributed
    from cmnet_ros.training.pairs import find_pair_directories
    from cmnet_ros.training.recipe_file import read_recipe
    from cmnet_ros.training.run import TrainingRun, read_run_dataset
    from cmnet_ros.training.target_check import check_training_targets

    weights = None
    simulate_water = False
    default_recipe = Recipe()
    is_from_bundled = weights_name == _BUNDLED_NAME
    if weights_name is not None:
        weights = read_weights(None if is_from_bundled else Path(weights_name))
        if weights.preset.condition == 'look':
            raise InputError(
                f'--from {weights.file}: a file from `cmnet adapt` has no layers to train; '
                'run `cmnet adapt` again with the new images'
            )
        simulate_water = find_pair_directories(data) is None
        default_recipe = CLEAR_IMAGE_FINE_TUNING_RECIPE if simulate_water else FINE_TUNING_RECIPE
    outputs = OutputPaths(output)
    stop_message = 'interrupted; repeat the command to resume'
    with handle_stop_signals(stop_message), init_distributed() as process:
        identity = None
        if process.is_main_process:
            inputs = files, validation, recipe_path, weights.file if weights else None
            # A directory named like a bundled recipe is not an input.
            outputs.check_writable(overwrite, filter(os.path.isfile, filter(None, inputs)))
            if outputs.checkpoint.exists():
                identity = read_checkpoint(outputs.checkpoint).identity
        identity = process.broadcast(identity)
        resumed_recipe = None
        inherited_identity = {}
        if identity and migration.is_from_other_release(identity):
            resumed_recipe = migration.restore_recipe(identity, weights)
            inherited_identity = migration.get_inherited_identity(identity, is_from_bundled)
            if migration.STARTING_WEIGHTS_KEY in inherited_identity:
                weights = None  # The checkpoint has the tensors, and its recipe the network.
        overrides = read_recipe(recipe_path, resumed_recipe) if recipe_path else {}
        if weights and not overrides.get('warm_start'):
            _check_preset_matches(recipe_path, overrides, weights)
        options = {'epochs': epochs, 'seed': seed}
        overrides |= {name: value for name, value in options.items() if value is not None}
        recipe = replace(resumed_recipe or default_recipe, **overrides)
        # torchrun sets the thread count of each process unless --threads is given.
        if settings.threads or process.world_size == 1:
            torch.set_num_threads(resolve_thread_count(settings.threads))
        read = partial(read_dataset, data, files, validation, simulate_water)
        dataset = read_run_dataset(read, identity)
        if identity is None:  # A checkpoint resumes only with the data that it was started on.
            check_training_targets(data, dataset.training, simulate_water)
        description = 'clear images in simulated water' if simulate_water else 'pairs'
        run = TrainingRun(dataset, recipe, outputs, process, weights, inherited_identity)
        _train_with_progress(run, description)


def _check_preset_matches(path: Path | None, overrides: dict[str, Any], weights: 'Weights') -> None:
    sets_network = 'preset' in overrides or overrides.get('network')
    if sets_network and Recipe(**overrides).resolved_preset != weights.preset:
        raise InputError(
            f'{path}: the preset does not match that of {weights.file}; '
            'remove `preset` and `network` from the recipe'
        )


def _train_with_progress(run: 'TrainingRun', data_description: str) -> None:
    from rich.console import Console

    from cmnet_ros.common.progress import WarningCollector, show_progress

    display = (
        show_progress('training', Console())
        if run.process.is_main_process
        else nullcontext(WarningCollector())
    )
    with display as progress:
        pair_count = len(run.dataset.training)
        progress.warn(f'training on {pair_count} {data_description}, on {run.process.device}')
        for epoch in run.train_epochs(progress):
            line = f'epoch {epoch.number}/{run.recipe.epochs}: loss {epoch.loss:.4f}'
            if scores := epoch.scores:
                line += f', {scores.psnr_db:.2f} dB, {scores.leveled_psnr_db:.2f} dB leveled'
            progress.warn(line)
