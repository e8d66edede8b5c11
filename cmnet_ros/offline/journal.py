"""Record the input and settings of each output in a directory, to detect stale outputs."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cmnet_ros.offline.fingerprints import compute_digest, get_file_status

JOURNAL_FILE_NAME = '.cmnet-outputs.jsonl'

OutputSettings = Mapping[str, object]
"""The values that determine an output, by option name. Each survives a JSON round trip."""


@dataclass(frozen=True)
class OutputRecord:
    """One line of the journal."""

    name: str
    """The output's path relative to the output directory."""
    settings: OutputSettings
    input_status: list[int]
    input_digest: str = ''
    """Empty until the output is known to be complete."""
    replaced_status: list[int] | None = None
    """The size and modification time of an output that is about to be replaced."""


class Journal:
    """An append-only file in the output directory, in which an output's last record applies.

    A record is appended before its output is written, and again afterwards. An output therefore
    has a record even if this process is killed, or a cluster worker outlives it.
    """

    def __init__(self, output_directory: Path) -> None:
        self._directory = output_directory
        self._path = output_directory / JOURNAL_FILE_NAME
        self._records: dict[Path, OutputRecord] = {}
        with suppress(FileNotFoundError), self._path.open('rb') as file:
            for line in file:
                with suppress(ValueError, TypeError):  # A power failure can truncate a line.
                    self._load_record(OutputRecord(**json.loads(line)))

    def get_record(self, target: Path) -> OutputRecord | None:
        return self._records.get(target)

    def record_pending(self, outputs: Iterable[tuple[Path, Path, OutputSettings]]) -> None:
        """Record each (source, target, settings) before `target` is written."""
        records = [
            OutputRecord(
                target.relative_to(self._directory).as_posix(),
                settings,
                get_file_status(source),
                replaced_status=get_file_status(target)[:2] or None,
            )
            for source, target, settings in outputs
        ]
        self._append_records(records, flush_to_disk=True)

    def record_completed(self, target: Path, input_digest: str) -> None:
        record = replace(self._records[target], input_digest=input_digest, replaced_status=None)
        self._append_records([record])

    def has_input_changed(self, source: Path, target: Path) -> bool | None:
        """Return whether `source` differs from the recorded input, or None if that is unknown.

        The content is read only if the file status has changed, as after a copy.
        """
        record = self._records[target]
        status = get_file_status(source)
        if status[:1] != record.input_status[:1]:
            return True
        if not record.input_digest and status[:2] != record.input_status[:2]:
            return None
        if record.input_digest and status == record.input_status:
            return False
        digest = compute_digest(source)
        if record.input_digest not in ('', digest):
            return True
        with suppress(OSError):  # This only saves the next run from reading `source` again.
            self._append_records([OutputRecord(record.name, record.settings, status, digest)])
        return False

    def close(self) -> None:
        """Remove the journal if the output directory contains no output."""
        paths = (path for path in self._directory.rglob('*') if path != self._path)
        if not any(map(Path.is_file, paths)):
            self._path.unlink(missing_ok=True)

    def _load_record(self, record: OutputRecord) -> None:
        target = self._directory / record.name
        if not record.replaced_status or record.replaced_status != get_file_status(target)[:2]:
            self._records[target] = record

    def _append_records(self, records: list[OutputRecord], *, flush_to_disk: bool = False) -> None:
        if not records:
            return
        self._directory.mkdir(parents=True, exist_ok=True)
        with self._path.open('a', encoding='ascii') as file:
            # The leading newline terminates a truncated line.
            file.writelines(f'\n{json.dumps(vars(record))}' for record in records)
            if flush_to_disk:
                file.flush()
                os.fsync(file.fileno())
        self._records.update({self._directory / record.name: record for record in records})
