import json

import pytest

from crowdtally import CrowdCounter
from crowdtally.example import draw_crowd
from crowdtally.models.registry import SHIPPED_MODEL_NAMES, resolve_model_path
from tests.inference.helpers import draw_noise

MAX_SHIPPED_BYTES = 39_000_000  # the wheel stays under 40 MB


@pytest.fixture(scope="module", params=SHIPPED_MODEL_NAMES)
def counter(request):
    return CrowdCounter(request.param)


def test_card_names_its_data_terms_commit_and_calibration(counter):
    card = counter.card
    assert card.name == counter.model_path.stem
    assert "non-commercial" in card.terms.lower()
    assert "JHU-Crowd++" in [dataset.name for dataset in card.provenance.datasets]
    assert all(dataset.terms for dataset in card.provenance.datasets)
    assert card.provenance.commit.isalnum()
    assert card.interval.image_count > 100


def test_synthetic_crowd_is_counted_and_noise_is_not(counter):
    assert counter.count_image(draw_crowd(100, 512, 448)[0]).count == pytest.approx(100, rel=0.3)
    result = counter.count_image(draw_noise(512, 448))
    assert not result.is_blank  # a blank frame would never reach the network
    assert result.count < 0.5


def test_models_fit_in_the_wheel():
    assert sum(resolve_model_path(name).stat().st_size for name in SHIPPED_MODEL_NAMES) < MAX_SHIPPED_BYTES


def test_evaluate_reproduces_the_validation_score_in_the_card(data_directory, run_cli):
    record = json.loads(run_cli("evaluate", data_directory / "ShanghaiTech/part_B", "--split", "val", "--json").stdout)
    expected = CrowdCounter().card.scores["ShanghaiTech B val"]
    assert (record["mae"], record["f1_8px"]) == pytest.approx((expected["mae"], expected["f1_8px"]), rel=0.02)
