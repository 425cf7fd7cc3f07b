"""A labelled image, as every reader returns it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Sample:
    image_path: Path
    points: NDArray[np.float32]  # (N, 2): x, y in pixels of the upright image, as labelled
    head_sizes: NDArray[np.float32] | None = None  # (N,): square root of the box area, where the labels are boxes
