"""Executes the tasks of an ablation, in this process or in parallel subprocesses."""

import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from crowdtally.ablation.records import LOG_NAME, RESULT_NAME, TASK_NAME, Task, write_record
from crowdtally.concurrency import get_core_count
from crowdtally.errors import CrowdtallyError


def run_in_process(run_directory: Path) -> str | None:
    """Run a task, and return the cause if it fails."""
    from crowdtally.ablation.worker import run_task

    try:
        run_task(run_directory)
    except CrowdtallyError as error:
        return str(error)
    return None


def run_in_subprocess(run_directory: Path, job_count: int) -> str | None:
    """Run a task with its share of the cores, and return the cause if it fails."""
    command = [sys.executable, "-m", "crowdtally.ablation.worker", str(run_directory.absolute())]
    environment = {"OMP_NUM_THREADS": str(max(1, get_core_count() // job_count))} | dict(os.environ)
    log_path = run_directory / LOG_NAME
    with log_path.open("wb") as log:
        process = subprocess.run(command, stdout=log, stderr=log, env=environment, check=False)
    if process.returncode == 0:
        return None
    last_line = log_path.read_text(encoding="utf-8", errors="replace").strip().rpartition("\n")[2]
    return f"{last_line} (exit status {process.returncode}; see {log_path})"


def run_tasks(tasks: dict[Path, Task], job_count: int, on_result: Callable[[], object]) -> list[Path]:
    """Run the unfinished `tasks`, keyed by directory, and return those that failed. A failure stops no other task."""
    pending = {directory: task for directory, task in tasks.items() if not (directory / RESULT_NAME).exists()}
    failures: list[Path] = []
    # Fabric starts further processes by running the main module again, so a distributed run needs the worker's.
    runtimes = [task.config.get("runtime", {}) for task in pending.values()]
    is_distributed = any(runtime.get("process_count", 1) > 1 for runtime in runtimes)
    completed_count = len(tasks) - len(pending)

    def report_outcome(directory: Path, cause: str | None) -> None:
        nonlocal completed_count
        completed_count += 1
        print(f"[{completed_count}/{len(tasks)}] {directory}: {cause or 'finished'}", file=sys.stderr)
        if cause is None:
            on_result()
        else:
            failures.append(directory)

    for is_dependent in (False, True):  # a K-means task reads the model of an independent task
        directories = [directory for directory, task in pending.items() if task.is_dependent == is_dependent]
        for directory in directories:
            write_record(pending[directory], directory / TASK_NAME)
        if job_count == 1 and not is_distributed:
            for directory in directories:
                report_outcome(directory, run_in_process(directory))
            continue
        pool = ThreadPoolExecutor(job_count)
        try:
            futures = {pool.submit(run_in_subprocess, directory, job_count): directory for directory in directories}
            for future in as_completed(futures):
                report_outcome(futures[future], future.result())
        finally:
            pool.shutdown(cancel_futures=True)
    return failures
