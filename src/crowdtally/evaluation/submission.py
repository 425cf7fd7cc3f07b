"""Submission files for the NWPU-Crowd benchmark, whose test labels are not public."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from crowdtally.files import OutputGuard, write_atomically
from crowdtally.inference.result import CountResult

SIGNATURES = {"counting.txt": r"\A\w+ \d+\.\d{4}\n", "localization.txt": r"\A\w+ \d+( \d+ \d+)*(\n|[ \d]{1000})"}


def write_submission(results: Iterable[CountResult], output_directory: Path, guard: OutputGuard) -> list[Path]:
    """Write `counting.txt` (`id count`) and `localization.txt` (`id N x1 y1 ...`, in whole original pixels)."""
    paths = [guard.check_path(output_directory / name, signature) for name, signature in SIGNATURES.items()]
    count_lines, point_lines = [], []
    for result in results:
        image_id = Path(result.image_path or "").stem
        coordinates = np.minimum(np.rint(result.points), (result.width - 1, result.height - 1)).astype(int)
        count_lines.append(f"{image_id} {result.count:.4f}\n")
        point_lines.append(" ".join(map(str, [image_id, len(coordinates), *coordinates.ravel().tolist()])) + "\n")
    for path, lines in zip(paths, (count_lines, point_lines), strict=True):
        with write_atomically(path) as temporary_path:
            temporary_path.write_text("".join(lines), encoding="utf-8", newline="")
    return paths
