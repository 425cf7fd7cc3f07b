import numpy as np
import pytest
from PIL import Image

from crowdtally.datasets.sample import Sample
from crowdtally.export.calibration import calibrate_model
from crowdtally.models.card import AutoScale
from tests.inference.helpers import draw_markers, write_model


@pytest.mark.parametrize(
    ("head_counts", "auto_scale", "expected_image_count"),
    [((5, 300), AutoScale(), 10), ((5, 300), None, 4), ((5, 100), AutoScale(), 4), ((300,), AutoScale(), 2)],
)
def test_downscaled_copies_of_a_dense_set_are_fitted_but_not_scored(
    tmp_path, head_counts, auto_scale, expected_image_count
):
    sample_sets = {}
    for head_count in head_counts:
        points = [(1 + 4 * (index % 30), 1 + 4 * (index // 30)) for index in range(head_count)]
        Image.fromarray(draw_markers((128, 64), points)).save(path := tmp_path / f"{head_count}.png")
        sample_sets[path.stem] = [Sample(image_path=path, points=np.array(points, np.float32))] * 2
    card = calibrate_model(write_model(tmp_path / "model.onnx", auto_scale=auto_scale), sample_sets, "cpu")
    assert card.interval.image_count == expected_image_count
    assert [(scores["image_count"], scores["mae"]) for scores in card.scores.values()] == [(2, 0)] * len(head_counts)
