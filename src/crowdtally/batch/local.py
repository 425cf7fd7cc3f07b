"""Run jobs on this machine's cores."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import tee
from typing import TYPE_CHECKING

from crowdtally.batch.jobs import BatchSettings, Job, Record
from crowdtally.batch.outputs import write_density_map, write_overlay
from crowdtally.concurrency import get_core_count, map_concurrently
from crowdtally.errors import CrowdtallyError, ImageError
from crowdtally.inference.counter import CountFailure, CrowdCounter
from crowdtally.inference.result import CountResult

if TYPE_CHECKING:
    from crowdtally.scenes.measurement import SceneResult


def build_failure_record(job: Job, error: CrowdtallyError) -> Record:
    """Return the record of a failed image. Its message always starts with the image's path."""
    cause = str(error).removeprefix(f"{job.image_path}: ")
    return CountFailure(job.image_path, ImageError(f"{job.image_path}: {cause}")).to_dict()


def build_record(job: Job, result: CountResult, settings: BatchSettings) -> Record:
    """Apply the scene and write the output files. An OSError, such as a full disk, ends the whole run."""
    scene_result: SceneResult | None = None
    if settings.scene:
        from crowdtally.scenes.measurement import measure_scene

        scene_result = measure_scene(result, settings.scene)
    record = (scene_result or result).to_dict(include_points=settings.include_points)
    if directory := settings.overlay_directory:
        record["overlay_path"] = str(write_overlay(directory, job, scene_result or result, settings))
    if directory := settings.density_directory:
        counted_result = scene_result.result if scene_result else result
        record["density_path"] = str(write_density_map(directory, job, counted_result, settings))
        record["density_cell_size"] = list(result.cell_size)
    return record


def run_jobs(
    jobs: Iterable[Job], settings: BatchSettings, counter: CrowdCounter, thread_count: int | None = None
) -> Iterator[tuple[Job, Record]]:
    """Yield each job with its record, in order. Scenes and output files run in a second pool, behind the counter's."""

    def finish_job(item: tuple[Job, CountResult | CountFailure], is_concurrent: bool) -> tuple[Job, Record]:
        job, outcome = item
        if isinstance(outcome, CountFailure):
            return job, build_failure_record(job, outcome.error)
        try:
            return job, build_record(job, outcome, settings)
        except CrowdtallyError as error:
            return job, build_failure_record(job, error)

    counted_jobs, finished_jobs = tee(jobs)
    outcomes = counter.count_images((job.image_path for job in counted_jobs), return_errors=True)
    worker_count = (thread_count or get_core_count()) if settings.scene or settings.output_directories else 1
    return map_concurrently(finish_job, zip(finished_jobs, outcomes, strict=True), worker_count)
