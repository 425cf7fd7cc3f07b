"""A fine-tuning run, from labelled images to a calibrated model file, within a time budget."""

import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from crowdtally.datasets.loading import load_dataset
from crowdtally.errors import CrowdtallyError, UsageError
from crowdtally.export.calibration import QUANTIZATION_IMAGE_COUNT, select_samples
from crowdtally.export.onnx_file import replace_card
from crowdtally.files import write_atomically
from crowdtally.finetuning import DEFAULT_TIME_BUDGET_SECONDS
from crowdtally.finetuning.adaptation import adapt_network, add_head_sizes
from crowdtally.finetuning.baseline import count_samples, measure_baseline
from crowdtally.finetuning.cards import add_calibration, add_provenance, score_results
from crowdtally.finetuning.cross_validation import MIN_STEP_COUNT, CrossValidation
from crowdtally.finetuning.inputs import check_options, check_output_path, read_training_samples
from crowdtally.finetuning.model_files import ModelWriter, quantize_if_accurate
from crowdtally.finetuning.recipe import (
    ADAPTATION_RECIPE,
    RETRAINING_RECIPE,
    build_config,
    compute_step_limit,
)
from crowdtally.finetuning.report import (
    MIN_CALIBRATION_IMAGE_COUNT,
    FinetuningResult,
    describe_excessive_error,
    has_better_localization,
)
from crowdtally.finetuning.trainer import SubsetTrainer
from crowdtally.inference.counter import CrowdCounter
from crowdtally.models.card import TrainingDataset
from crowdtally.models.model_file import read_card
from crowdtally.models.registry import resolve_model_path
from crowdtally.networks.loading import load_network_and_card
from crowdtally.runtimes.torch_runtime import select_device

FINISHING_SECONDS = 3.0  # for the export, the interval's fit and the interpreter's exit
VERIFIED_IMAGE_COUNT = 5  # training images that the final model counts before it is written
TIME_BUDGET_TOLERANCE = 1.1
FAILURE_ADVICE = "Check that every object is labelled, raise --time-budget, or add --keep-worse"


def finetune_model(
    data_path: str | Path,
    output_path: str | Path,
    *,
    model: str | Path = "fast",
    subject: str | None = None,
    classes: Sequence[str] | None = None,
    columns: str | None = None,
    time_budget_seconds: float = DEFAULT_TIME_BUDGET_SECONDS,
    scale: float | None = None,
    keep_worse: bool = False,
    quantize: bool = False,
    overwrite: bool = False,
    device: str = "cpu",
    start_time: float | None = None,
    report_progress: Callable[[float], None] = lambda fraction: None,
) -> FinetuningResult:
    """Fine-tune `model` on every split of `data_path` but the test split, and write it to `output_path`.

    If cross-validation shows no gain, the file gets the base model's weights, unless `keep_worse`; for a new
    `subject`, that raises CrowdtallyError instead, as does a final model that cannot count its training images.
    The budget runs from `start_time`, a value of time.monotonic() that is by default the time of the call, and is
    exceeded if the minimum step count needs it. `report_progress` receives the finished fraction of the training.
    """
    start_time = time.monotonic() if start_time is None else start_time
    output_path, base_path = Path(output_path), resolve_model_path(model)
    check_options(subject, time_budget_seconds, scale)
    check_output_path(output_path, base_path, overwrite)
    dataset = load_dataset(data_path, classes=classes, columns=columns)
    samples = read_training_samples(dataset)
    counter = CrowdCounter(base_path, device=device)
    network, base_card = load_network_and_card(base_path)
    if network.config.head == "multi_branch":
        raise UsageError(f"{base_path}: a network with head = 'multi_branch' cannot be fine-tuned")
    subject = (subject or base_card.subject).strip()
    if subject.casefold() == base_card.subject.casefold():
        subject = base_card.subject

    baseline = measure_baseline(counter, samples, subject, scale, time_budget_seconds)
    recipe = ADAPTATION_RECIPE if baseline.detects_subject else RETRAINING_RECIPE
    network = adapt_network(network, baseline, recipe.frozen_modules)
    card = base_card.model_copy(
        update={
            "name": output_path.stem,
            "subject": subject,
            "network": network.config.model_dump(mode="json"),
            "layout": network.layout,
            "input": baseline.policy,
            "quantized": False,
        }
    )
    sized_samples = [add_head_sizes(sample, baseline.results.get(sample)) for sample in samples]
    trainer = SubsetTrainer(sized_samples, build_config(card, recipe, baseline), network, select_device(device))
    writer, deadline = ModelWriter(network), start_time + time_budget_seconds - FINISHING_SECONDS
    fold_count = min(recipe.fold_count, len(samples)) if len(samples) > 1 else 0
    step_limit = compute_step_limit(trainer.images, trainer.config.train, recipe)
    validation = CrossValidation(trainer, writer, fold_count, step_limit, deadline, report_progress)

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.onnx")
        network, results = validation.train_folds(
            network, card, samples, baseline.results, baseline.seconds_per_image, path
        )
        before = score_results(baseline.results, dataset.name) if results else None
        after = score_results(results, dataset.name) if results else None
        is_improved = after.metrics["mae"] < before.metrics["mae"] if before and after else None
        is_localization_improved = bool(before and after and not is_improved and has_better_localization(before, after))
        is_finetuned = keep_worse or is_localization_improved or is_improved is not False
        warnings = []
        if is_finetuned:
            verified = select_samples([sample for sample in samples if len(sample.points)], VERIFIED_IMAGE_COUNT)
            network = validation.train_next_network(network, (), baseline.seconds_per_image * len(verified))
            entry = TrainingDataset(name=dataset.name, image_count=len(samples), terms=dataset.terms)
            card = add_provenance(card, base_card, trainer, entry)
            writer.write_model(network, add_calibration(card, results, after) if after else card, path)
            fit = score_results(count_samples(CrowdCounter(path, device=device), verified), dataset.name)
            if (message := describe_excessive_error(fit, "training")) and not keep_worse:
                raise CrowdtallyError(f"{output_path}: not written, because {message}. {FAILURE_ADVICE}")
            if message := message or (describe_excessive_error(after, "held-out") if after else None):
                warnings.append(message)
            if quantize:
                selected = select_samples(samples, QUANTIZATION_IMAGE_COUNT)
                path = quantize_if_accurate(path, [sample.image_path for sample in selected])
        else:
            assert before is not None and after is not None
            if subject != base_card.subject:
                raise CrowdtallyError(
                    f"{output_path}: not written, because fine-tuning did not help: the held-out MAE on {subject} is "
                    f"{after.metrics['mae']:.2f}, and {before.metrics['mae']:.2f} before. {FAILURE_ADVICE}"
                )
            replace_card(shutil.copyfile(base_path, path), add_calibration(base_card, baseline.results, before))
        card = read_card(path)
        check_output_path(output_path, base_path, overwrite)  # another run may have written it meanwhile
        with write_atomically(output_path) as temporary_path:
            shutil.copyfile(path, temporary_path)
    elapsed_seconds = time.monotonic() - start_time
    if elapsed_seconds > TIME_BUDGET_TOLERANCE * time_budget_seconds and not quantize:
        warnings.append(
            f"the run took {elapsed_seconds:.0f} s for a --time-budget of {time_budget_seconds:g} s, because each "
            f"model takes at least {MIN_STEP_COUNT} steps. A larger budget may give a better model"
        )
    return FinetuningResult(
        model_path=output_path,
        card=card,
        base_name=base_card.name,
        image_count=len(samples),
        fold_count=fold_count,
        before=before,
        after=after,
        is_improved=is_improved,
        is_localization_improved=is_localization_improved,
        is_finetuned=is_finetuned,
        is_recalibrated=len(results) >= MIN_CALIBRATION_IMAGE_COUNT,
        scale=baseline.fixed_scale if is_finetuned else None,
        step_count=trainer.step_count,
        elapsed_seconds=elapsed_seconds,
        warnings=tuple(warnings),
    )
