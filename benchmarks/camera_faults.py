"""Measure how often `monitor` reports a gap for simulated camera faults, and for changes that are not faults.

Run it from the repository's root: python -m benchmarks.camera_faults DATA_DIRECTORY
None of these pictures was used to choose a threshold.
"""

import copy
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from crowdtally import CrowdCounter
from crowdtally.streams.frames import SampledFrame
from crowdtally.video.cameras import Camera
from crowdtally.video.tracker import CameraTracker
from tests.video.picture_changes import FAULTS, HARMLESS_CHANGES, add_noise, compress_frames

MAX_SIDE = 1024
# Indices into Beijing-BRT's sorted training frames: one camera, minutes to hours apart.
STATION_PAIRS = ((18, 20), (26, 27), (33, 36), (43, 44), (46, 48), (111, 112), (116, 118), (50, 52), (4, 5), (101, 102))

type Case = tuple[str, np.ndarray]


def load_pixels(path: Path) -> np.ndarray:
    image = Image.open(path).convert("RGB")
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    return np.asarray(image, np.float32)[: image.height // 2 * 2, : image.width // 2 * 2]


def generate_cases(data_directory: Path) -> Iterator[tuple[np.ndarray, list[Case]]]:
    """Yield each reference picture with the named pictures that follow it."""
    stations = sorted(data_directory.glob("Beijing-BRT/train/frame/*"))
    for pair in STATION_PAIRS:
        for first, second in (pair, pair[::-1]):
            yield load_pixels(stations[first]), [("another crowd", load_pixels(stations[second]))]
    paths = [stations[index] for index in (7, 37, 70, 117)] + sorted(data_directory.glob("photos/*"))
    for part, numbers in (("A", range(12, 300, 75)), ("B", range(10, 400, 45))):
        paths += [data_directory / f"ShanghaiTech/part_{part}/train_data/images/IMG_{number}.jpg" for number in numbers]
    changes = {name: simulate for name, (_, simulate) in FAULTS.items()} | HARMLESS_CHANGES
    for pixels in map(load_pixels, paths):
        yield pixels, [(name, simulate(pixels)) for name, simulate in changes.items()]


def main() -> None:
    counter = CrowdCounter()
    gaps: dict[str, list[bool]] = defaultdict(list)
    check_seconds = []
    for index, (reference, cases) in enumerate(generate_cases(Path(sys.argv[1]))):
        images = compress_frames([reference, add_noise(reference, 2, seed=1), *(pixels for _, pixels in cases)])
        tracker = CameraTracker(Camera(name="camera", source="a.mp4", fixed_view=True), is_live=False)
        reference_result = counter.count_image(images[0])
        for timestamp, image in enumerate(images[:2]):
            tracker.record_frame(SampledFrame(timestamp, image), reference_result)
        for (name, _), image in zip(cases, images[2:], strict=True):
            result, checker = counter.count_image(image), copy.deepcopy(tracker)
            start_time = time.process_time()
            checker.update_status(SampledFrame(2, image), result)
            check_seconds.append(time.process_time() - start_time)
            gaps[name].append(checker.status != "ok")
            if gaps[name][-1] != (name in FAULTS):
                counts = f"count {reference_result.count:.0f}, then {result.count:.0f}"
                print(f"picture {index}, {name}: {checker.status}; {counts}", flush=True)
    for name, values in gaps.items():
        print(f"{'fault' if name in FAULTS else 'no fault':9}{name:24}{sum(values)} gaps in {len(values)}")
    print(f"median CPU time of a check: {1000 * np.median(check_seconds):.1f} ms")


if __name__ == "__main__":
    main()
