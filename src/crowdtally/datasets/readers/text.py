"""Text files of numbers, one file per image: `x y` rows, JHU-Crowd++ rows and YOLO rows."""

from pathlib import Path

import numpy as np

from crowdtally.datasets.annotation import Annotation, LabelFile


def read_text(path: Path) -> LabelFile:
    lines = path.read_text(encoding="utf-8-sig").strip().splitlines()
    rows = np.loadtxt(lines, ndmin=2) if lines else np.empty((0, 2))
    if rows.shape[1] == 5:
        return LabelFile("YOLO", [Annotation(path, rows[:, 1:3], box_sizes=rows[:, 3:5], is_normalized=True)])
    return LabelFile("text", [Annotation(path, rows[:, :2], box_sizes=rows[:, 2:4] if rows.shape[1] == 6 else None)])
