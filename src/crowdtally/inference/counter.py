"""The counting pipeline, which every runtime shares."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Literal, overload

import numpy as np

from crowdtally.concurrency import get_core_count, map_concurrently
from crowdtally.errors import CrowdtallyError, ImageTooLargeError, UsageError
from crowdtally.images.decoding import MAX_PIXELS, ImageReader, ImageSource, get_image_path, scale_size
from crowdtally.inference.counted_images import COUNTED_IMAGES, read_file_version
from crowdtally.inference.interval import compute_interval
from crowdtally.inference.peaks import select_points
from crowdtally.inference.result import CountResult
from crowdtally.inference.scale import ScaleSelection, predict_at_selected_scale, select_initial_scale
from crowdtally.inference.tiling import Prediction, TilePredictor
from crowdtally.inference.warnings import (
    BLANK_WARNING,
    SMALL_HEADS_WARNING,
    UNRESOLVED_CROWD_WARNING,
    has_small_heads,
    is_blank_frame,
)
from crowdtally.models.model_file import read_model_file
from crowdtally.models.registry import resolve_model_path
from crowdtally.runtimes.factory import create_runtime

MAX_SCALE = 8.0
MAX_SCALED_PIXELS = 2 * MAX_PIXELS


@dataclass(frozen=True)
class CountFailure:
    """An image that could not be counted."""

    image_path: str | None
    error: CrowdtallyError

    def to_dict(self) -> dict[str, str | None]:
        """Return the object that `count --json` prints."""
        return {"image_path": self.image_path, "error": str(self.error)}


class CrowdCounter:
    """A loaded model. Its methods are thread-safe.

    `model` is `fast`, `accurate` or a file; `device` is `cpu`, `cuda` or `cuda:N`. `scale` fixes the resize factor,
    which by default is chosen for each image. `thread_count` is by default the number of usable cores.
    """

    def __init__(
        self,
        model: str | Path = "fast",
        *,
        device: str = "cpu",
        scale: float | None = None,
        thread_count: int | None = None,
    ) -> None:
        if scale is not None and not 0 < scale <= MAX_SCALE:
            raise UsageError(f"scale must be above 0 and at most {MAX_SCALE:g}, got {scale:g}")
        if thread_count is not None and thread_count < 1:
            raise UsageError(f"thread_count must be at least 1, got {thread_count}")
        model_file = read_model_file(resolve_model_path(model))
        self.card = model_file.card
        self.model_path = model_file.path
        self.model_hash = model_file.content_hash
        self.scale = scale
        self.runtime = create_runtime(model_file, device, thread_count or get_core_count())

    @overload
    def count_images(
        self, images: Iterable[ImageSource], *, return_errors: Literal[False] = False
    ) -> Iterator[CountResult]: ...
    @overload
    def count_images(
        self, images: Iterable[ImageSource], *, return_errors: bool
    ) -> Iterator[CountResult | CountFailure]: ...
    def count_images(
        self, images: Iterable[ImageSource], *, return_errors: bool = False
    ) -> Iterator[CountResult | CountFailure]:
        """Count lazily, in input order, on all cores and in constant memory.

        With `return_errors`, an image that fails yields a CountFailure instead of raising.
        """
        if isinstance(images, str | bytes | Path):
            raise UsageError("count_images takes an iterable of images; count_image takes one")

        def count_or_report(image: ImageSource, is_concurrent: bool) -> CountResult | CountFailure:
            try:
                return self.count_image(image, is_concurrent=is_concurrent)
            except CrowdtallyError as error:
                if not return_errors:
                    raise
                error.__cause__ = error.__context__ = None  # tracebacks keep the decoded pixels alive
                return CountFailure(get_image_path(image), error.with_traceback(None))

        return map_concurrently(count_or_report, images, self.runtime.worker_count)

    def count_image(self, image: ImageSource, *, is_concurrent: bool = False) -> CountResult:
        """Count a path, encoded bytes, a PIL image or a uint8 RGB array. An unreadable image raises ImageError.

        `is_concurrent` keeps to one core, for a caller whose other threads use the rest.
        """
        file_version = read_file_version(image)
        with ImageReader(image) as reader:
            return COUNTED_IMAGES.register_result(self._count_pixels(reader, is_concurrent), reader, file_version)

    def _count_pixels(self, reader: ImageReader, is_concurrent: bool) -> CountResult:
        scale = self.scale or select_initial_scale(reader.size, self.card.input)
        if math.prod(scale_size(reader.size, scale)) > MAX_SCALED_PIXELS:
            raise ImageTooLargeError(
                f"{reader.name}: at scale {scale:g}, the image exceeds the limit of {MAX_SCALED_PIXELS:,} pixels"
            )
        predictor = TilePredictor(reader, self.card, partial(self.runtime.run_network, is_concurrent=is_concurrent))
        is_blank = is_blank_frame(reader.decode(scale))
        if is_blank:
            selection = ScaleSelection(predictor.create_empty_prediction(scale))
        elif self.scale is None:
            selection = predict_at_selected_scale(predictor, scale)
        else:
            selection = ScaleSelection(predictor.predict_image(scale))
        result = self._build_result(predictor, selection.prediction, is_blank)
        if selection.unconfirmed_crowd is None:
            return result
        crowd = self._build_result(predictor, selection.unconfirmed_crowd, is_blank)
        low, high = result.prediction_interval
        return replace(
            result,
            prediction_interval=(low, max(high, crowd.prediction_interval[1])),
            warnings=(*result.warnings, UNRESOLVED_CROWD_WARNING),
        )

    def _build_result(self, predictor: TilePredictor, prediction: Prediction, is_blank: bool) -> CountResult:
        reader, stride, head_sizes = predictor.reader, self.card.layout.density_stride, prediction.head_sizes
        count = float(prediction.density.sum(dtype=np.float64))
        peaks = select_points(prediction.peaks, prediction.density, head_sizes, stride, round(count))
        pixel_size = np.divide(reader.size, prediction.size)  # of the resized image, in original pixels
        points = np.minimum(peaks[:, :2], np.subtract(prediction.size, 0.5)) * pixel_size
        result = CountResult(
            image_path=get_image_path(reader.source),
            width=reader.size[0],
            height=reader.size[1],
            count=count,
            prediction_interval=(0.0, 0.0) if is_blank else compute_interval(self.card.interval, count, peaks[:, 2]),
            points=points.astype(np.float32),
            point_scores=peaks[:, 2].copy(),
            density_map=prediction.density,
            cell_size=predictor.get_density_grid(prediction).cell_size,
            head_size_map=None if head_sizes is None else head_sizes / np.float32(prediction.scale),
            scale=float(prediction.scale),
            is_blank=is_blank,
            warnings=(BLANK_WARNING,) if is_blank else (),
            card=self.card,
            model_hash=self.model_hash,
            opacity_map=predictor.compute_opacity_map(prediction),
        )
        return replace(result, warnings=(SMALL_HEADS_WARNING,)) if has_small_heads(result) else result


@lru_cache(maxsize=2)
def load_counter(model: str | Path, device: str, scale: float | None, modification_time: int) -> CrowdCounter:
    """Return a cached counter. `modification_time` is part of the key, so that a rewritten model file is reloaded."""
    return CrowdCounter(model, device=device, scale=scale)


def count_image(
    image: ImageSource, model: str | Path = "fast", *, device: str = "cpu", scale: float | None = None
) -> CountResult:
    """Count one image with a counter that is loaded on first use. The parameters are CrowdCounter's."""
    path = resolve_model_path(model).absolute()
    return load_counter(path, device, scale, path.stat().st_mtime_ns).count_image(image)
