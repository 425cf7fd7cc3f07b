"""The statement of a batch run: one article per photo, and no total, since photos may show the same people."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from crowdtally.batch.run import BatchRun
from crowdtally.errors import CrowdtallyError, UsageError
from crowdtally.files import OutputGuard, get_file_identity, hash_file
from crowdtally.images.decoding import load_image
from crowdtally.images.discovery import find_images
from crowdtally.scenes.measurement import measure_scene
from crowdtally.visualization.count_statement import build_count_statement
from crowdtally.visualization.statement import InputFile, Statement, check_statement_path, write_statement

MAX_IMAGE_COUNT = 100


class BatchStatement:
    """Checks the path before the run. It counts again afterwards, since a resumed or remote run keeps no result."""

    def __init__(
        self, path: Path, run: BatchRun, other_inputs: Sequence[Path], *, csv_path: Path | None, overwrite: bool
    ) -> None:
        self.path, self.counter, self.settings = path, run.counter, run.settings
        self.image_paths = list(islice(find_images(run.source.input_paths), MAX_IMAGE_COUNT + 1))
        if len(self.image_paths) > MAX_IMAGE_COUNT:
            raise UsageError(f"--report takes at most {MAX_IMAGE_COUNT} images; use --csv, or `verify` for a total")
        if pipes := [path for path in self.image_paths if path.exists() and not (path.is_file() or path.is_dir())]:
            raise UsageError(f"{pipes[0]}: --report reads each image again, so it needs a regular file")
        if csv_path and get_file_identity(csv_path) == get_file_identity(path):
            raise UsageError(f"{path}: two outputs have this path")
        input_paths = [*run.source.input_paths, *self.image_paths, run.counter.model_path, *other_inputs]
        guard = OutputGuard(input_paths, overwrite=overwrite)
        check_statement_path(path, guard, "count", is_blurred=self.settings.blur_heads)

    def generate_statements(self) -> Iterator[Statement]:
        scene, statement_count = self.settings.scene, 0
        for path in self.image_paths:
            try:
                result = self.counter.count_image(path)
                scene_result = measure_scene(result, scene) if scene else None
            except CrowdtallyError:
                continue  # the run has reported it
            statement_count += 1
            yield build_count_statement(
                load_image(path),
                scene_result or result,
                InputFile(str(path), hash_file(path)),
                style=self.settings.overlay_style,
                blur_heads=self.settings.blur_heads,
            )
        if not statement_count:
            raise CrowdtallyError(f"{self.path}: not written, since no image was counted")

    def write_file(self) -> None:
        write_statement(self.path, self.generate_statements(), "count", is_blurred=self.settings.blur_heads)
