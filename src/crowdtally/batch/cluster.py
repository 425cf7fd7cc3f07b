"""Run jobs on a Ray cluster. Every node sees the images, the model and the output directories at the same paths."""

import logging
import os
import pickle
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import batched, repeat
from pathlib import Path
from typing import Any

from crowdtally.batch.jobs import BatchSettings, Job, Record
from crowdtally.batch.local import build_failure_record, run_jobs
from crowdtally.errors import CrowdtallyError, ImageError, UsageError
from crowdtally.inference.counter import CrowdCounter

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"  # under `uv run`, Ray would upload the working directory

import ray
import ray.data
from ray.exceptions import RayError, RayTaskError

JOBS_PER_BLOCK = 32
JOBS_PER_GPU_BLOCK = 256
BLOCKS_PER_DATASET = 2048  # the driver holds the paths of one dataset at a time, so its memory is constant
CPUS_PER_GPU = 8  # for decoding
RETRY_COUNT = 2  # by default Ray retries without limit, so an image that crashes its worker would stall the run


@lru_cache(maxsize=1)
def load_worker_counter(model: str, device: str, scale: float | None, thread_count: int) -> CrowdCounter:
    return CrowdCounter(model, device=device, scale=scale, thread_count=thread_count)


@dataclass(frozen=True)
class BlockTask:
    """The function that workers run. Each worker process loads the model once."""

    settings: BatchSettings
    model_hash: str
    working_directory: Path
    thread_count: int

    def count_jobs(self, jobs: Sequence[Job]) -> list[Record]:
        settings = self.settings
        with suppress(OSError):  # only relative paths need it
            os.chdir(self.working_directory)
        input_directories = {Path(job.image_path).parent for job in jobs if job.file_version}
        for directory in (*input_directories, *settings.output_directories):
            if not directory.is_dir():
                raise UsageError(f"{directory}: not found on a cluster node; mount it at the same path on every node")
        counter = load_worker_counter(settings.model, settings.device, settings.scale, self.thread_count)
        if counter.model_hash != self.model_hash:
            raise UsageError(f"model {settings.model} differs on a cluster node; install the same version on each")
        return [record for _, record in run_jobs(jobs, settings, counter, self.thread_count)]

    def count_block(self, row: dict[str, Any]) -> dict[str, Any]:
        """Map one dataset row, which is a block of jobs. Pickling keeps paths that are not UTF-8 out of Arrow."""
        return {"index": row["index"], "records": pickle.dumps(self.count_jobs(pickle.loads(row["jobs"])))}


@contextmanager
def connect_cluster(address: str) -> Iterator[None]:
    if address in ("", "local") or "://" in address:
        raise UsageError(f"--cluster {address}: expected auto, or the HOST:PORT of a running Ray head node")
    # Ray prints its notices of dead workers to stdout, among the results, and has no public setting for that.
    ray._private.worker._worker_logs_enabled = False
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError, RayError) as error:
        raise UsageError(f"--cluster {address}: cannot connect: {' '.join(str(error).split())}") from error
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.max_errored_blocks = -1  # a failed block is left out, and recover_block runs it again
    context.enable_progress_bars = False
    try:
        yield
    finally:
        ray.shutdown()


def select_resources(device: str) -> dict[str, int]:
    """Return the resources of one task. Ray would wait forever for a resource that the cluster lacks."""
    if device not in ("cpu", "cuda"):
        raise UsageError(f"--device {device}: with --cluster, expected cpu or cuda, since Ray assigns the GPUs")
    name = "CPU" if device == "cpu" else "GPU"
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get(name)]
    if not nodes:
        raise UsageError(f"--device {device}: the cluster has no node with a {name}")
    if device == "cpu":
        return {"num_cpus": 1}
    cpu_count = int(min(CPUS_PER_GPU, *(node.get("CPU", 0) // node["GPU"] for node in nodes)))
    return {"num_cpus": cpu_count, "num_gpus": 1, "max_calls": 0}  # max_calls=0 keeps the worker, and its model


def recover_block(jobs: Sequence[Job], task: BlockTask, remote_arguments: dict[str, Any]) -> Iterator[Record]:
    """Run each job of a failed block as its own task, so that only an image that crashes its worker fails."""
    remote_function: Any = ray.remote(**remote_arguments)(lambda job: task.count_jobs([job])[0])
    for job, reference in [(job, remote_function.remote(job)) for job in jobs]:
        try:
            yield ray.get(reference)
        except RayError as error:
            if isinstance(error, RayTaskError) and isinstance(error.cause, CrowdtallyError | OSError):
                raise error.cause from None  # a full disk or a missing mount is not this image's fault
            yield build_failure_record(job, ImageError(f"its cluster worker failed ({type(error).__name__})"))


def map_blocks(
    blocks: Sequence[Sequence[Job]], task: BlockTask, remote_arguments: dict[str, Any]
) -> Iterator[list[Record] | None]:
    """Yield the records of each block in order, or None for a block that failed."""
    next_index = 0
    while next_index < len(blocks):
        rows = [{"index": index, "jobs": pickle.dumps(blocks[index])} for index in range(next_index, len(blocks))]
        dataset = ray.data.from_items(rows, override_num_blocks=len(rows)).map(task.count_block, **remote_arguments)
        end_index = len(blocks)
        try:
            for result in dataset.iter_rows():
                yield from repeat(None, result["index"] - next_index)
                yield pickle.loads(result["records"])
                next_index = result["index"] + 1
        except RayError:  # a node died with finished blocks: give up one block, and restart with the rest
            end_index = min(next_index + 1, len(blocks))
        yield from repeat(None, end_index - next_index)
        next_index = end_index


def run_jobs_on_cluster(jobs: Iterable[Job], settings: BatchSettings, model_hash: str) -> Iterator[tuple[Job, Record]]:
    """Yield what `run_jobs` yields. Call it within `connect_cluster`."""
    resources = select_resources(settings.device)
    remote_arguments = resources | {"max_retries": RETRY_COUNT}
    task = BlockTask(settings, model_hash, Path.cwd(), max(1, resources["num_cpus"]))
    blocks = batched(jobs, JOBS_PER_BLOCK if settings.device == "cpu" else JOBS_PER_GPU_BLOCK)
    for dataset_blocks in batched(blocks, BLOCKS_PER_DATASET):
        for block, records in zip(dataset_blocks, map_blocks(dataset_blocks, task, remote_arguments), strict=True):
            yield from zip(block, records or recover_block(block, task, remote_arguments), strict=True)
