"""The child process of a library row: `python -m benchmarks.library OPERATION MODEL PATH [ARGUMENT]`."""

import io
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.measurement import time_calls
from crowdtally import CrowdCounter


def time_count(counter: CrowdCounter, path: Path) -> dict[str, Any]:
    counts = []
    seconds = time_calls(lambda: counts.append(counter.count_image(path).count))
    return {"seconds": seconds, "note": f"counted {counts[0]:,.0f}"}


def time_directory(counter: CrowdCounter, path: Path) -> dict[str, Any]:
    paths = sorted(path.iterdir())
    list(counter.count_images(paths[:4]))
    start = time.perf_counter()
    for _ in counter.count_images(paths):
        pass
    return {"seconds": time.perf_counter() - start}


def time_overlay(counter: CrowdCounter, path: Path, style: str) -> dict[str, Any]:
    """Decoding, drawing and JPEG encoding, without the count. `style` is points, heatmap or blur."""
    from crowdtally.images.decoding import load_image
    from crowdtally.visualization.overlay import render_overlay

    result = counter.count_image(path)
    options: dict[str, Any] = {"blur_heads": True} if style == "blur" else {"style": style}
    seconds = time_calls(lambda: render_overlay(load_image(path), result, **options).save(io.BytesIO(), "JPEG"))
    return {"seconds": seconds, "note": f"{len(result.points):,} points"}


def time_zones(counter: CrowdCounter, path: Path, scene_path: str) -> dict[str, Any]:
    """Measuring the zones, without the count. The warm-up call caches the scene's geometry, as a first frame does."""
    from crowdtally.scenes.measurement import measure_scene
    from crowdtally.scenes.scene import load_scene

    result, scene = counter.count_image(path), load_scene(scene_path)
    return {"seconds": time_calls(lambda: measure_scene(result, scene))}


OPERATIONS: dict[str, Callable[..., dict[str, Any]]] = {
    "count": time_count,
    "directory": time_directory,
    "overlay": time_overlay,
    "zones": time_zones,
}

if __name__ == "__main__":
    operation, model, path, *arguments = sys.argv[1:]
    print(json.dumps(OPERATIONS[operation](CrowdCounter(model), Path(path), *arguments)))
