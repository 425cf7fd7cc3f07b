import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from crowdtally.datasets.sample import Sample
from crowdtally.training.domains.classes import assign_classes
from crowdtally.training.domains.config import DomainConfig
from crowdtally.training.domains.labels import DomainSupervisor, build_correction_matrices


def build_supervisor(indices, epoch_count=500, **settings):
    return DomainSupervisor(DomainConfig(**settings), torch.tensor(indices), max(indices) + 1, epoch_count)


def compute_loss(supervisor, probabilities, indices, counts=None, rare_probabilities=None):
    rare_logits = None if rare_probabilities is None else torch.tensor(rare_probabilities).log()
    logits = torch.tensor(probabilities).clamp(min=1e-30).log()
    return supervisor.compute_loss(logits, rare_logits, torch.tensor(indices), torch.tensor(counts or [0.0])).item()


def update_labels(supervisor, progress):
    supervisor.update_labels(progress, torch.clone)


@pytest.mark.parametrize(
    ("settings", "domain_count", "expected"),
    [
        ({}, 4, 4),
        ({"virtual": True}, 2, 3),
        ({"virtual": True}, 4, 10),
        ({"classes": "random", "virtual": True}, 1, 10),
    ],
)
def test_logit_count(settings, domain_count, expected):
    assert DomainConfig(**settings).get_logit_count(domain_count) == expected


def test_algorithm_1_adds_each_other_core_class_to_its_pair():
    prediction = torch.tensor([0.1, 0.3, 0.2, 0.05, 0.15, 0.2])  # 0, 1, 2, 0<->1, 0<->2, 1<->2
    assert (prediction @ build_correction_matrices(3)[1]).tolist() == pytest.approx([0.1, 0.3, 0.2, 0.15, 0.15, 0.4])


@given(st.integers(2, 7))
def test_algorithm_1_adds_one_term_per_other_class(class_count):
    matrices = build_correction_matrices(class_count)
    additions = (matrices - torch.eye(matrices.shape[1])).sum(dim=2)[:, :class_count]
    assert torch.equal(additions, 1 - torch.eye(class_count))


@pytest.mark.parametrize(("class_count", "expected"), [(2, [0.576, 0.212, 0.212]), (4, [0.232] + [0.0853] * 9)])
def test_algorithm_2_flattens_a_certain_prediction(class_count, expected):
    supervisor = build_supervisor(list(range(class_count)), virtual=True)
    update_labels(supervisor, 0.4)
    compute_loss(supervisor, [[1.0] + [0.0] * (len(expected) - 1)], [0])
    update_labels(supervisor, 0.41)
    assert supervisor.labels[0].tolist() == pytest.approx(expected, abs=5e-4)


def test_algorithm_2_fuses_the_mean_of_one_window():
    supervisor = build_supervisor([0, 1], virtual=True, kappa=0.5, tau=0.25, normalization="sum")
    compute_loss(supervisor, [[0.0, 0.0, 1.0]], [0])  # before kappa: not accumulated
    update_labels(supervisor, 0.5)
    compute_loss(supervisor, [[0.6, 0.3, 0.1], [0.8, 0.1, 0.1]], [0, 0])
    update_labels(supervisor, 0.74)
    assert supervisor.labels[0].tolist() == [1, 0, 0]
    update_labels(supervisor, 0.75)  # alpha = 0.25; the corrected mean is (0.7, 0.2, 0.3)
    assert supervisor.labels[0].tolist() == pytest.approx(np.array([0.925, 0.05, 0.075]) / 1.05)
    assert supervisor.labels[1].tolist() == [0, 1, 0]  # not seen in the window
    compute_loss(supervisor, [[0.0, 1.0, 0.0]], [0])
    update_labels(supervisor, 1.0)  # alpha = 0.5, fused with v_0 and not with the previous label
    assert supervisor.labels[0].tolist() == pytest.approx([1 / 3] * 3)


@pytest.mark.parametrize("epoch_count", [5, math.inf])
def test_a_short_run_changes_its_labels_after_a_window_of_one_epoch(epoch_count):
    supervisor = build_supervisor([0, 1], epoch_count=epoch_count, virtual=True)
    changed_steps = []
    for step in range(1, 11):
        previous_labels = supervisor.labels.clone()
        compute_loss(supervisor, [[0.5, 0.3, 0.2]], [step % 2])
        update_labels(supervisor, step / 10)
        if not torch.equal(previous_labels, supervisor.labels):
            changed_steps.append(step)
    assert changed_steps == [6, 8, 10]


@pytest.mark.parametrize(
    ("settings", "probabilities", "expected"),
    [
        ({}, [0.25, 0.75], math.log(4)),
        ({"loss_weight": 0}, [0.25, 0.75], 0),
        ({"virtual": True}, [0.25, 0.5, 0.25], math.log(4) / 3),
        ({"focal_gamma": 2}, [0.25, 0.75], 0.75**2 * math.log(4)),
    ],
)
def test_loss_value(settings, probabilities, expected):
    assert compute_loss(build_supervisor([0, 1], **settings), [probabilities], [0]) == pytest.approx(expected)


@pytest.mark.parametrize(("image_index", "expected"), [(0, math.log(2)), (2, math.log(2) + math.log(10))])
def test_reslt_trains_the_second_copy_on_rare_classes_only(image_index, expected):
    supervisor = build_supervisor([0, 0, 1], reslt=True)
    loss = compute_loss(supervisor, [[0.5, 0.5]], [image_index], rare_probabilities=[[0.9, 0.1]])
    assert loss == pytest.approx(expected)


def test_reslt_predicts_with_the_sum_of_both_logits():
    supervisor = build_supervisor([0, 1], virtual=True, reslt=True, kappa=0, max_alpha=1, normalization="sum")
    compute_loss(supervisor, [[0.5, 0.0, 0.5]], [0], rare_probabilities=[[0.6, 0.2, 0.2]])
    update_labels(supervisor, 1.0)
    assert supervisor.labels[0].tolist() == pytest.approx([0.75, 0, 0.25], abs=1e-6)


def test_density_levels_follow_the_crop_and_not_the_image():
    supervisor = build_supervisor([0, 3], classes="density")
    probabilities = [0.1, 0.2, 0.3, 0.4]
    compute_loss(supervisor, [probabilities] * 2, [0, 0], [20.0, 100.0])
    update_labels(supervisor, 0.01)
    for count, level in [(0, 0), (39, 0), (40, 1), (79, 2), (100, 3), (500, 3)]:
        assert compute_loss(supervisor, [probabilities], [0], [count]) == pytest.approx(-math.log(probabilities[level]))


def test_two_processes_and_a_resume_give_the_labels_of_one_process():
    single = build_supervisor([0, 1], virtual=True, kappa=0, tau=0.5)
    first, second, resumed = (copy.deepcopy(single) for _ in range(3))
    predictions = [[0.6, 0.3, 0.1], [0.2, 0.7, 0.1], [0.3, 0.3, 0.4]]
    update_labels(single, 0.5)
    update_labels(first, 0.5)
    update_labels(second, 0.5)
    compute_loss(single, predictions, [0, 1, 1])
    compute_loss(first, predictions[:1], [0])
    compute_loss(second, predictions[1:2], [1])
    first.synchronize(lambda sums: sums + second.local_sums)
    resumed.load_state_dict(first.state_dict())
    update_labels(resumed, 0.6)  # the restored window is still open
    compute_loss(resumed, predictions[2:], [1])
    update_labels(single, 1.0)
    update_labels(resumed, 1.0)
    assert single.labels.max() < 1
    assert torch.equal(resumed.labels, single.labels)


def test_assign_classes(tmp_path):
    samples = []
    for index, (side, count) in enumerate([(100, 0), (100, 30), (200, 240), (100, 100)]):  # 0, 30, 60, 100 a crop
        Image.new("RGB", (side, side)).save(tmp_path / f"{index}.png")
        samples.append(Sample(tmp_path / f"{index}.png", np.zeros((count, 2), np.float32)))

    def list_classes(kind):
        classes, class_count = assign_classes(DomainConfig(classes=kind), samples, [0, 0, 1, 1], 100, seed=0)
        return classes.tolist(), class_count

    assert list_classes("dataset") == ([0, 0, 1, 1], 2)
    assert list_classes("density") == ([0, 1, 2, 3], 4)
    assert list_classes("random") == list_classes("random")
    assert sorted(list_classes("random")[0]) == [0, 1, 2, 3]
