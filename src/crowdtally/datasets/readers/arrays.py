"""MATLAB and NumPy arrays of points."""

from pathlib import Path
from typing import Any

import numpy as np

from crowdtally.arrays import FloatArray
from crowdtally.datasets.annotation import Annotation, LabelFile, UnrecognizedFileError
from crowdtally.errors import DatasetError

MATLAB_POINT_KEYS = ("annPoints", "loc", "location", "points")


def convert_points(values: Any) -> FloatArray:
    """Return (N, 2) points from an N x 2 or N x 3 array, from one point, or from none."""
    points = np.asarray(values, dtype=np.float64)
    if points.size == 0:
        return np.empty((0, 2))
    points = np.atleast_2d(points)
    if points.ndim != 2 or points.shape[1] not in (2, 3):
        raise UnrecognizedFileError(f"expected an N x 2 or N x 3 array of points, found shape {points.shape}")
    return points[:, :2]


def load_matlab(path: Path) -> dict[str, Any]:
    from scipy.io import loadmat

    try:
        variables: dict[str, Any] = loadmat(path, simplify_cells=True)
    except NotImplementedError as error:
        raise DatasetError("MATLAB 7.3 files are not supported; save it with the option -v7") from error
    except Exception as error:  # SciPy raises many unrelated types on a corrupt file
        raise DatasetError(f"not a readable MATLAB file: {error}") from error
    return variables


def read_matlab(path: Path) -> LabelFile:
    variables = load_matlab(path)
    variables = variables.get("image_info", variables)
    key = next((key for key in MATLAB_POINT_KEYS if key in variables), None)
    if key is None:
        raise UnrecognizedFileError(f"none of the variables image_info, {', '.join(MATLAB_POINT_KEYS)} is present")
    return LabelFile("MATLAB", [Annotation(path, convert_points(variables[key]))])


def read_numpy(path: Path) -> LabelFile:
    try:
        values = np.lib.format.open_memmap(path, mode="r")  # never unpickles, nor allocates what the header claims
    except ValueError as error:
        raise DatasetError(f"not a numeric .npy array (pickled objects are never loaded): {error}") from error
    return LabelFile("NumPy", [Annotation(path, convert_points(values).copy())])
