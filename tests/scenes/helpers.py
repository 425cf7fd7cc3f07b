"""A simulated camera, and count results with known heads."""

from dataclasses import dataclass

import numpy as np

from crowdtally.inference.interval import DEFAULT_CALIBRATION
from crowdtally.inference.result import CountResult
from crowdtally.models.card import ModelCard, OutputLayout

CARD = ModelCard(
    name="simulated", network={}, layout=OutputLayout(size_multiple=8, density_stride=8), interval=DEFAULT_CALIBRATION
)


@dataclass
class SimulatedCamera:
    """A camera above the world origin that looks along +y, `pitch` degrees below the horizontal."""

    height: float = 6.0
    pitch: float = 35.0
    roll: float = 0.0
    focal_length: float = 1000.0
    size: tuple = (1280, 960)
    distortion: tuple = (0, 0, 0, 0, 0)

    def project_points(self, ground_points, z=0.0):
        pitch, roll = np.radians([self.pitch, self.roll])
        x, y = np.array(ground_points, float).T
        depth = y * np.cos(pitch) + (self.height - z) * np.sin(pitch)
        u, v = x / depth, ((self.height - z) * np.cos(pitch) - y * np.sin(pitch)) / depth
        u, v = u * np.cos(roll) - v * np.sin(roll), u * np.sin(roll) + v * np.cos(roll)
        k1, k2, p1, p2, k3 = self.distortion
        r2 = u * u + v * v
        factor = 1 + k1 * r2 + k2 * r2**2 + k3 * r2**3
        u, v = (
            u * factor + 2 * p1 * u * v + p2 * (r2 + 2 * u * u),
            v * factor + p1 * (r2 + 2 * v * v) + 2 * p2 * u * v,
        )
        return np.column_stack([u, v]) * self.focal_length + np.array(self.size) / 2

    def describe_scene(self, corners, **ground_plane):
        """Return scene values whose control points, and whose one zone, are the ground `corners`."""
        pixels = self.project_points(corners).tolist()
        return {
            "image_size": list(self.size),
            "ground_plane": {"image_points": pixels, "world_points_m": np.array(corners).tolist()} | ground_plane,
            "zones": [{"name": "gate", "polygon": pixels}],
        }

    def count_people(self, ground_points):
        return create_result(self.project_points(ground_points, z=1.6), self.size, head_size_map=self.map_head_sizes())

    def map_head_sizes(self, cell_size=8):
        """Return the size in pixels of a 0.25 m head in each cell, ignoring distortion."""
        u, v = np.meshgrid(*(np.arange(0, side, cell_size) + (cell_size - side) / 2 for side in self.size))
        pitch, roll = np.radians([self.pitch, self.roll])
        descent = self.focal_length * np.sin(pitch) + (v * np.cos(roll) - u * np.sin(roll)) * np.cos(pitch)
        return np.maximum(0.25 * descent / (self.height - 1.6), 1).astype(np.float32)


def create_rectangle(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def create_lattice(left, near, right, far, column_count, row_count):
    x = left + (np.arange(column_count) + 0.5) * (right - left) / column_count
    y = near + (np.arange(row_count) + 0.5) * (far - near) / row_count
    return np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)


def create_result(heads, size, cell_size=8.0, head_size_map=None):
    """Return the result of a perfect model: one unit of density in the cell of each head that is in the frame."""
    heads = np.array(heads, np.float32).reshape(-1, 2)
    heads = heads[((heads >= 0) & (heads < size)).all(axis=1)]
    density_map = np.zeros(np.ceil(np.array(size[::-1]) / cell_size).astype(int), np.float32)
    np.add.at(density_map, tuple((heads[:, ::-1] // cell_size).astype(int).T), 1)
    return CountResult(
        image_path=None,
        width=size[0],
        height=size[1],
        count=float(len(heads)),
        prediction_interval=(0.8 * len(heads), 1.2 * len(heads)),
        points=heads,
        point_scores=np.full(len(heads), 0.8, np.float32),
        density_map=density_map,
        cell_size=(cell_size, cell_size),
        head_size_map=np.full(density_map.shape, 20, np.float32) if head_size_map is None else head_size_map,
        scale=1.0,
        is_blank=False,
        warnings=(),
        card=CARD,
        model_hash="0",
    )
