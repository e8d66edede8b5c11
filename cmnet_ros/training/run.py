"""Run training: resume from a checkpoint, then train, validate and save each epoch."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from cmnet_ros.color.baselines import apply_auto_levels
from cmnet_ros.color.metrics import compute_psnr_db
from cmnet_ros.common.atomic_write import translate_write_errors
from cmnet_ros.common.progress import Progress
from cmnet_ros.engine.enhancer import Enhancer
from cmnet_ros.errors import InputError
from cmnet_ros.model.factory import save_weights
from cmnet_ros.model.weights_file import Weights, get_bundled_weights_path
from cmnet_ros.training.checkpoint import (
    RESTART_HINT,
    Checkpoint,
    OutputPaths,
    read_checkpoint,
    write_checkpoint,
)
from cmnet_ros.training.dataset import Dataset
from cmnet_ros.training.distributed import DistributedContext
from cmnet_ros.training.migration import BUNDLED_WEIGHTS_KEY, STARTING_WEIGHTS_KEY
from cmnet_ros.training.pairs import ImagePair
from cmnet_ros.training.recipe import Recipe
from cmnet_ros.training.trainer import Trainer


@dataclass(frozen=True)
class ValidationScores:
    """Mean PSNR against the original references and against the leveled references."""

    psnr_db: float
    leveled_psnr_db: float


@dataclass(frozen=True)
class EpochResult:
    """The result of an epoch whose weights have been saved."""

    number: int
    loss: float
    scores: ValidationScores | None


@dataclass(frozen=True)
class TrainingRun:
    """A training run from scratch, or fine-tuning if `initial_weights` is given."""

    dataset: Dataset
    recipe: Recipe
    outputs: OutputPaths
    process: DistributedContext
    initial_weights: Weights | None = None
    inherited_identity: dict[str, str] = field(default_factory=dict)
    """The entries of a checkpoint's identity that only the release that started it can compute."""

    def train_epochs(self, progress: Progress) -> Iterator[EpochResult]:
        """Train all remaining epochs. The main process yields each after writing its files."""
        self._check_world_size()
        identity = self._compute_identity()
        resumed = self._load_checkpoint(identity)
        trainer = Trainer(self.dataset.training, self.recipe, self.process, self.initial_weights)
        first_epoch = resumed.epoch if resumed else 1
        best_db = resumed.best_db if resumed else None
        if resumed:
            trainer.load_state(resumed.tensors)
            note = " with the checkpoint's recipe and network" if self.inherited_identity else ''
            progress.warn(f'resuming after epoch {first_epoch}{note}')
        with _flush_denormals(), closing(TensorBoardLogger(self.outputs.log_directory)) as logger:
            for epoch in range(first_epoch, self.recipe.epochs + 1):
                # The checkpoint is written before the weights, so its epoch is saved again.
                if resumed and epoch == first_epoch:
                    loss = resumed.loss
                else:
                    loss = trainer.run_epoch(epoch, progress.update)
                if not self.process.is_main_process:
                    continue
                self._check_finite(trainer, epoch)
                checkpoint = Checkpoint(identity, epoch, loss, best_db, trainer.get_state())
                with translate_write_errors(self.outputs.weights):
                    write_checkpoint(self.outputs.checkpoint, checkpoint)
                    scores, best_db = self._save_and_validate(trainer, best_db)
                    logger.log_scalars(epoch, loss=loss, **(asdict(scores) if scores else {}))
                yield EpochResult(epoch, loss, scores)
        if self.process.is_main_process:
            self.outputs.checkpoint.unlink()

    def _check_world_size(self) -> None:
        batch_size = min(self.recipe.batch_size, len(self.dataset.training))
        if batch_size < self.process.world_size:
            raise InputError(
                f'the number of processes must not exceed the batch size of {batch_size}, got '
                f'{self.process.world_size}; start fewer, or increase batch_size and the pair count'
            )

    def _compute_identity(self) -> dict[str, str]:
        weights = self.initial_weights
        values = {
            **asdict(self.recipe),
            'network': asdict(
                weights.preset
                if weights and not self.recipe.warm_start
                else self.recipe.resolved_preset
            ),
            **_hash_dataset(self.dataset),
            STARTING_WEIGHTS_KEY: weights and weights.checksum,
            BUNDLED_WEIGHTS_KEY: get_bundled_weights_path().name,
            'number of processes': self.process.world_size,
        }
        # Compared as JSON, because the key order of a mapping affects random sampling.
        identity = {name: json.dumps(value) for name, value in values.items()}
        identity |= self.inherited_identity
        if changed_keys := _format_changed_keys(identity, self.process.broadcast(identity)):
            raise InputError(
                f'rank {self.process.rank} differs from rank 0 in {changed_keys}; '
                'use the same command and files on every machine'
            )
        return identity

    def _load_checkpoint(self, identity: dict[str, str]) -> Checkpoint | None:
        """Read the checkpoint, if any, on the main process and broadcast it."""
        path = self.outputs.checkpoint
        checkpoint = None
        if self.process.is_main_process and path.exists():
            checkpoint = read_checkpoint(path)
            # An entry that an earlier release did not record cannot be compared.
            if changed_keys := _format_changed_keys(identity, identity | checkpoint.identity):
                raise InputError(
                    f'{path}: written by a run with different {changed_keys}; repeat the original '
                    f'command to resume, choose another --output, or {RESTART_HINT}'
                )
        if self.process.is_main_process:
            self.outputs.remove_partial_files()
        return self.process.broadcast(checkpoint)

    def _check_finite(self, trainer: Trainer, epoch: int) -> None:
        if not all(parameter.isfinite().all() for parameter in trainer.model.parameters()):
            self.outputs.checkpoint.unlink(missing_ok=True)  # Resuming would diverge again.
            raise InputError(
                f'training diverged in epoch {epoch}, so {self.outputs.weights} was not updated; '
                'train again with a lower learning_rate or another seed'
            )

    def _save_and_validate(
        self, trainer: Trainer, best_db: float | None
    ) -> tuple[ValidationScores | None, float | None]:
        """Save the weights, and return this epoch's scores and the best PSNR so far."""
        save_weights(trainer.model, self.outputs.weights)
        if not self.dataset.validation:
            # An overwritten run may have left its best weights behind.
            self.outputs.best_weights.unlink(missing_ok=True)
            return None, None
        enhancer = Enhancer(self.outputs.weights, threads=torch.get_num_threads())
        scores = compute_validation_scores(enhancer, self.dataset.validation)
        score_db = scores.leveled_psnr_db if self.recipe.uses_leveled_references else scores.psnr_db
        if best_db is not None and score_db <= best_db:
            return scores, best_db
        save_weights(trainer.model, self.outputs.best_weights)
        return scores, score_db


def read_run_dataset(read: Callable[[bool], Dataset], identity: dict[str, str] | None) -> Dataset:
    """Call `read(legacy_decoding)`, with True only if that reproduces a checkpoint's `identity`.

    A checkpoint of release 0.2.0 has the digests of pixels that were not converted into sRGB.
    """
    if identity:
        with suppress(InputError):
            dataset = read(True)
            digests = _hash_dataset(dataset)
            if all(identity.get(name) == json.dumps(digests[name]) for name in digests):
                return dataset
    return read(False)


class TensorBoardLogger:
    """Log scalars if TensorBoard is installed. The directory is created on the first call."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._writer: Any = None

    def log_scalars(self, epoch: int, **scalars: float) -> None:
        if not find_spec('tensorboard'):
            return
        if self._writer is None:
            writer_class = import_module('torch.utils.tensorboard').SummaryWriter
            # purge_step hides the events that an earlier run logged from this epoch on.
            self._writer = writer_class(str(self._directory.absolute()), purge_step=epoch)
        for name, value in scalars.items():
            self._writer.add_scalar(name, value, epoch)
        self._writer.flush()

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()


def compute_validation_scores(enhancer: Enhancer, pairs: list[ImagePair]) -> ValidationScores:
    results = [(enhancer.enhance(pair.raw), pair.reference) for pair in pairs]
    return ValidationScores(
        fmean(compute_psnr_db(output, target) for output, target in results),
        fmean(compute_psnr_db(output, apply_auto_levels(target)) for output, target in results),
    )


def _format_changed_keys(current: dict[str, str], expected: dict[str, str]) -> str:
    return ', '.join(key for key in current | expected if current.get(key) != expected.get(key))


def _hash_dataset(dataset: Dataset) -> dict[str, str]:
    return {
        'training files': _hash_pairs(dataset.training),
        'validation files': _hash_pairs(dataset.validation),
    }


def _hash_pairs(pairs: list[ImagePair]) -> str:
    digest = hashlib.sha256()
    for pair in pairs:
        digest.update(pair.raw.tobytes() + pair.reference.tobytes())
    return digest.hexdigest()


@contextmanager
def _flush_denormals() -> Iterator[None]:
    """Flush denormals to zero. Weight decay produces them, and they slow a CPU severalfold."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
