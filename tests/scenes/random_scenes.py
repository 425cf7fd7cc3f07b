"""Random simulated cameras, with right and faulty control points.

`python -m tests.scenes.random_scenes COUNT` prints the rates of false refusals and of missed faults.
"""

import re
import sys
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import shapely

from crowdtally.errors import CrowdtallyError
from crowdtally.scenes.measurement import measure_scene
from crowdtally.scenes.scene import build_scene
from tests.scenes.helpers import SimulatedCamera, create_lattice, create_rectangle

MAX_DENSITY_RATIO = 1.3  # a density that is further from the truth, with no warning, is a missed fault
UNITS_PER_METER = {"feet": 3.281, "centimetres": 100, "millimetres": 1000}
FAULTS = ("none", "cropped", "distorted", *UNITS_PER_METER, "near-collinear", "typo-4", "typo-5", "typo-8")


@dataclass
class Outcome:
    is_refused: bool
    message: str  # the error, or the warnings
    density_ratio: float = 1.0  # to the truth
    wrong_point: int | None = None  # from 1

    @property
    def is_missed(self):
        return not self.message and not 1 / MAX_DENSITY_RATIO < self.density_ratio < MAX_DENSITY_RATIO

    @property
    def names_wrong_point(self):
        return any(
            str(self.wrong_point) in match for match in re.findall(r"points? (\d+)(?: and (\d+))?", self.message)
        )


def draw_camera(generator):
    """Return a camera from 4 to 80 m high, and a rectangle of ground that spans a third to two thirds of its frame."""
    height = float(np.exp(generator.uniform(np.log(4), np.log(80))))
    camera = SimulatedCamera(height, generator.uniform(20, 90), generator.normal(0, 2), generator.uniform(800, 2000))
    pitch, half_angle = np.radians(camera.pitch), min(np.radians(camera.pitch) / 2, 300 / camera.focal_length)
    near, far = height / np.tan(pitch + np.array([1, -1]) * half_angle * generator.uniform(0.6, 1, 2))
    near_depth = near * np.cos(pitch) + height * np.sin(pitch)
    left, right = np.array([-1, 1]) * generator.uniform(220, 430, 2) * near_depth / camera.focal_length
    return camera, tuple(np.round([left, near, right, far], 2))


def simulate_scene(seed, fault):
    """Measure 64 people, with 1 px of click error and head sizes that are biased by up to a quarter."""
    generator = np.random.default_rng(seed)
    camera, patch = draw_camera(generator)
    if fault == "distorted":
        camera.distortion = (generator.uniform(-0.25, -0.05), 0, 0, 0, 0)
    corners = np.array(create_rectangle(*patch))
    point_count = int(fault[5:]) if fault.startswith("typo") else generator.choice([4, 4, 5, 8])
    points = np.vstack([corners, generator.uniform(corners[0], corners[2], (point_count - 4, 2))])
    if generator.random() < 0.5:  # surveyed points, which share no coordinate
        points += generator.uniform(-0.08, 0.08, points.shape) * (corners[2] - corners[0])
    if fault == "near-collinear":
        first, second, _, fourth = np.roll(corners, generator.integers(4), axis=0)
        third = first + generator.uniform(0.3, 0.7) * (second - first) + generator.uniform(0, 0.03) * (fourth - first)
        points = np.array([first, second, third, fourth])
    pixels = generator.normal(camera.project_points(points), 1)
    if fault == "near-collinear":
        pixels[2] += generator.choice([-4, 4], 2)
    points = (points - corners[0]).round(2) * UNITS_PER_METER.get(fault, 1)
    wrong_point = None
    if fault.startswith("typo"):
        index, axis = generator.permutation(np.argwhere(points > 0.3 * points.max(axis=0)))[0]
        points[index, axis] *= generator.choice([0.1, 0.5, 0.7, 1.4, 2, 10])
        wrong_point = index + 1
    shift = generator.uniform(-120, 120, 2) * (fault == "cropped")
    values = camera.describe_scene(corners, image_points=(pixels + shift).tolist(), world_points_m=points.tolist())
    values["zones"][0]["polygon"] = (camera.project_points(corners) + shift).tolist()
    if generator.random() < 0.5 or camera.pitch > 70:  # an overhead view needs the height
        values["ground_plane"]["camera_height_m"] = camera.height
    result = camera.count_people(create_lattice(*patch, 8, 8))
    sizes = np.maximum(result.head_size_map * np.float32(generator.uniform(0.75, 1.25)), 7)  # the network's floor
    try:
        measurement = measure_scene(replace(result, head_size_map=sizes), build_scene(values))
    except CrowdtallyError as error:
        return Outcome(True, str(error), wrong_point=wrong_point)
    warnings = [
        warning
        for warning in measurement.result.warnings
        if not re.search("outside the frame|too small to count", warning)
    ]
    area_ratio = measurement.zones["gate"].area_m2 / shapely.Polygon(corners).area
    return Outcome(False, " ".join(warnings), 1 / area_ratio, wrong_point)


if __name__ == "__main__":
    for fault in sys.argv[2:] or FAULTS:
        counts = Counter()
        for outcome in (simulate_scene(seed, fault) for seed in range(1000, 1000 + int(sys.argv[1]))):
            counts["refused" if outcome.is_refused else "warned" if outcome.message else "accepted"] += 1
            counts.update(missed=int(outcome.is_missed), named=int(outcome.names_wrong_point))
        print(fault, dict(sorted(counts.items())), flush=True)
