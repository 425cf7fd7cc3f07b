"""A whole batch run: discovery, counting on this machine or a cluster, and the CSV file."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from crowdtally.batch.jobs import BatchSettings, Job, JobSource, Record
from crowdtally.batch.local import run_jobs
from crowdtally.batch.outputs import check_blurred_run, check_unblurred_run
from crowdtally.csv_rows import STDOUT_PATHS
from crowdtally.errors import UsageError, require_extra
from crowdtally.files import OutputGuard
from crowdtally.images.discovery import OVERLAY_SUFFIX, find_images
from crowdtally.inference.counter import CrowdCounter


class BatchRun(ExitStack):
    """A context manager that yields one record per image, in input order and in constant memory.

    `cluster_address` names a Ray cluster. Nothing is written before `open_csv` or `iterate_records`.
    """

    def __init__(
        self,
        input_paths: Sequence[Path],
        settings: BatchSettings,
        *,
        thread_count: int | None = None,
        cluster_address: str | None = None,
    ) -> None:
        super().__init__()
        for directory in settings.output_directories:
            if directory.exists() and not directory.is_dir():
                raise UsageError(f"{directory}: expected an output directory, but this is a file")
        protected_paths = frozenset(path.resolve() for path in input_paths if path.name.endswith(OVERLAY_SUFFIX))
        self.settings = settings = replace(settings, protected_paths=protected_paths)
        check_unblurred_run(settings)
        self.source = JobSource(input_paths)
        self.jobs: Iterable[Job] = self.source
        self.write_record: Callable[[Job, Record], None] = lambda job, record: None
        self.kept_row_count = 0
        self.kept_errors: Iterable[str] = ()
        if cluster_address is not None:
            require_extra("cluster", "--cluster")
        device = settings.device if cluster_address is None else "cpu"  # a driver only validates the model
        self.counter = CrowdCounter(settings.model, device=device, scale=settings.scale, thread_count=thread_count)
        self.run_jobs = partial(run_jobs, settings=settings, counter=self.counter, thread_count=thread_count)
        if cluster_address is not None:
            from crowdtally.batch.cluster import connect_cluster, run_jobs_on_cluster

            self.enter_context(connect_cluster(cluster_address))
            self.run_jobs = partial(run_jobs_on_cluster, settings=settings, model_hash=self.counter.model_hash)

    def open_csv(
        self, path: Path, *, other_inputs: Sequence[Path] = (), overwrite: bool = False, refresh: bool = False
    ) -> None:
        """Write the rows to `path`, and skip the images that an earlier run of the same settings wrote there."""
        from crowdtally.batch.csv_file import CsvFile, CsvStream, check_csv_path, open_locked

        arguments = (self.settings.zone_names, self.settings.compute_digest(self.counter.model_hash))
        if path not in STDOUT_PATHS:
            input_files = [input_path for input_path in self.source.input_paths if not input_path.is_dir()]
            check_csv_path(
                path, OutputGuard([*input_files, self.counter.model_path, *other_inputs], overwrite=overwrite)
            )
        if path in STDOUT_PATHS or (path.exists() and not path.is_file()):  # a pipe or a device cannot be resumed
            stream = self.enter_context(CsvStream(*arguments))
            stream.stream = sys.stdout if path in STDOUT_PATHS else self.enter_context(open_locked(path, "w"))
            stream.write_cells(stream.header)
            self.write_record = stream.write_record
            return
        file = self.enter_context(CsvFile(*arguments))
        file.open_file(path, self.source.input_paths, overwrite=overwrite, refresh=refresh)
        self.write_record = file.write_record
        if file.kept_row_count:
            self.jobs = filter(file.is_pending, self.source)
            self.kept_row_count, self.kept_errors = file.kept_row_count, file.list_kept_errors()

    def count_pending_images(self) -> int:
        """Scan the inputs again, for a progress bar's total."""
        return max(0, sum(1 for _ in find_images(self.source.input_paths)) - self.kept_row_count)

    def iterate_records(self) -> Iterator[Record]:
        """An image's row is written after its output files, so a resumed run never skips an unfinished image."""
        for directory in self.settings.output_directories:
            directory.mkdir(parents=True, exist_ok=True)
        for job, record in self.run_jobs(self.jobs):
            self.write_record(job, record)
            yield record
        check_blurred_run(self.settings)
