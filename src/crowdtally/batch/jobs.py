"""What a batch run does: its settings, and one job per image."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from crowdtally.images.discovery import find_images

if TYPE_CHECKING:
    from crowdtally.scenes.scene import Scene

type Record = dict[str, Any]  # the object that `count --json` prints


class Job(NamedTuple):
    image_path: str
    output_name: str  # the image's path under an output directory, before the output's suffix
    file_version: str


@dataclass(frozen=True)
class BatchSettings:
    model: str = "fast"
    device: str = "cpu"
    scale: float | None = None
    scene: Scene | None = None
    overlay_directory: Path | None = None
    overlay_style: Literal["points", "heatmap"] = "points"
    blur_heads: bool = False
    density_directory: Path | None = None
    include_points: bool = False
    protected_paths: frozenset[Path] = frozenset()  # resolved paths of inputs that are named like outputs

    @property
    def output_directories(self) -> list[Path]:
        return [directory for directory in (self.overlay_directory, self.density_directory) if directory]

    @property
    def zone_names(self) -> list[str]:
        return [zone.name for zone in self.scene.zones] if self.scene else []

    def compute_digest(self, model_hash: str) -> str:
        """Return a hash of everything that determines an image's row and output files."""
        scene_json = self.scene and self.scene.model_dump_json(exclude_defaults=True)
        directories = (self.overlay_directory, self.density_directory)
        values = (model_hash, self.scale, scene_json, self.overlay_style, self.blur_heads, *directories)
        return hashlib.sha256(os.fsencode("\0".join(map(str, values)))).hexdigest()[:12]


def get_file_version(path: str | Path) -> str:
    """Return `size@modification time`, or an empty string for a file that is not accessible."""
    try:
        status = os.stat(path)  # noqa: PTH116 (runs once per image; constructing a Path costs more than the call)
    except (OSError, ValueError):
        return ""
    return f"{status.st_size}@{status.st_mtime_ns}"


class JobSource:
    """The jobs of `input_paths`, in order. Output names mirror the tree under the inputs' common directory."""

    def __init__(self, input_paths: Sequence[Path]) -> None:
        self.input_paths = input_paths
        self.empty_directories: list[Path] = []  # complete once iteration has ended

    def __iter__(self) -> Iterator[Job]:
        roots = [path if os.path.isdir(path) else path.parent for path in self.input_paths]  # noqa: PTH112
        real_parts = {root: Path(os.path.realpath(root)).parts[1:] for root in set(roots)}
        existing_roots = {root for path, root in zip(self.input_paths, roots, strict=True) if get_file_version(path)}
        common_path = os.path.commonpath([Path(*real_parts[root]) for root in existing_roots] or [Path()])
        common_length = len(Path(common_path).parts)
        for input_path, root in zip(self.input_paths, roots, strict=True):
            prefix, root_length = real_parts[root][common_length:], len(root.parts)
            is_empty = True
            for path in find_images([input_path]):
                is_empty = False
                yield Job(str(path), "/".join(prefix + path.parts[root_length:]), get_file_version(path))
            if is_empty:
                self.empty_directories.append(input_path)
