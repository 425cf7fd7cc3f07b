"""Submission files for the NWPU-Crowd benchmark, whose test labels are not public."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from crowdtally.files import write_atomically
from crowdtally.inference.result import CountResult


def write_submission(results: Iterable[CountResult], output_directory: Path) -> tuple[Path, Path]:
    """Write `counting.txt` (`id count`) and `localization.txt` (`id N x1 y1 ...`, in whole original pixels)."""
    count_lines, point_lines = [], []
    for result in results:
        image_id = Path(result.image_path or "").stem
        coordinates = np.minimum(np.rint(result.points), (result.width - 1, result.height - 1)).astype(int)
        count_lines.append(f"{image_id} {result.count:.4f}\n")
        point_lines.append(" ".join(map(str, [image_id, len(coordinates), *coordinates.ravel().tolist()])) + "\n")
    paths = output_directory / "counting.txt", output_directory / "localization.txt"
    for path, lines in zip(paths, (count_lines, point_lines), strict=True):
        with write_atomically(path) as temporary_path:
            temporary_path.write_text("".join(lines), encoding="utf-8", newline="")
    return paths
