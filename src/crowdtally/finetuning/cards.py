"""The card of a fine-tuned model."""

from crowdtally.datasets.sample import Sample
from crowdtally.evaluation.evaluate import Evaluation, score_image
from crowdtally.finetuning.report import MIN_CALIBRATION_IMAGE_COUNT, get_scores
from crowdtally.finetuning.trainer import SubsetTrainer
from crowdtally.inference.interval import fit_interval
from crowdtally.inference.result import CountResult
from crowdtally.models.card import ModelCard, Provenance, TrainingDataset
from crowdtally.training.provenance import describe_config, describe_hardware, find_source_commit


def score_results(results: dict[Sample, CountResult], name: str) -> Evaluation:
    return Evaluation(name, [score_image(sample, result) for sample, result in results.items()])


def add_provenance(
    card: ModelCard, base_card: ModelCard, trainer: SubsetTrainer, dataset: TrainingDataset
) -> ModelCard:
    """The terms and the training data of the base model also apply to the fine-tuned one. Its scores do not."""
    provenance = Provenance(
        datasets=[dataset, *base_card.provenance.datasets],
        config=describe_config(trainer.config),
        commit=find_source_commit(),
        hardware=describe_hardware(trainer.source.device, 1),
        step_count=trainer.step_count,
        training_seconds=round(trainer.training_seconds, 1),
        parent_models=[base_card.name, *base_card.provenance.parent_models],
    )
    return card.model_copy(update={"provenance": provenance, "scores": {}})


def add_calibration(card: ModelCard, results: dict[Sample, CountResult], evaluation: Evaluation) -> ModelCard:
    """Record the held-out scores. Fit the interval to `results`, unless they are too few."""
    scores = {f"{evaluation.name} held out": {"image_count": len(results)} | get_scores(evaluation)}
    interval = card.interval
    if len(results) >= MIN_CALIBRATION_IMAGE_COUNT:
        true_counts = [len(sample.points) for sample in results]
        interval = fit_interval(
            list(results.values()), true_counts, description=f"held-out images of {evaluation.name}"
        )
    return card.model_copy(update={"interval": interval, "scores": card.scores | scores})
