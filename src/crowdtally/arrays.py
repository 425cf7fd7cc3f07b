"""Array types."""

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]  # coordinates and geometry
type Float32Array = NDArray[np.float32]  # the network's maps and weights
