"""`crowdtally inspect --data`: IsBN's parameters, the predicted classes, and each model's maps beside the truth."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import expit
from sklearn.manifold import TSNE

from crowdtally.ablation.table import format_markdown_table
from crowdtally.datasets.loading import load_dataset
from crowdtally.datasets.sample import Sample
from crowdtally.datasets.splits import select_evaluation_samples
from crowdtally.export.calibration import SampleSets, select_per_dataset
from crowdtally.files import OutputGuard, build_tag, write_atomically
from crowdtally.images.decoding import load_image, read_image_size
from crowdtally.inference.counter import CrowdCounter
from crowdtally.training.data.targets import GAUSSIAN_SIGMA
from crowdtally.training.domains.features import DomainFeatureExtractor, list_class_names
from crowdtally.visualization.domain_plots import MapPanel, ScatterPanel, plot_embeddings, plot_maps

REPORT_TAG = build_tag("domain-report")
MAX_IMAGE_COUNT = 500  # per dataset: the size of the paper's largest evaluation split
EXAMPLE_QUANTILES = (0.25, 0.5, 0.75)  # of a dataset's true counts
MAX_PANEL_SIDE = 1024
MIN_EMBEDDING_COUNT = 3
EMBEDDING_NAME, MAPS_NAME, REPORT_NAME = "tsne.png", "maps.png", "report.md"


def make_unique(names: Sequence[str]) -> list[str]:
    """Append its position to each name that occurs more than once."""
    return [f"{name} ({index})" if names.count(name) > 1 else name for index, name in enumerate(names, start=1)]


def tabulate_classes(class_names: list[str], predictions: list[str], dataset_names: list[str]) -> str:
    """Return the images of each dataset per predicted class (MDKNet, table IX)."""
    groups = [
        (name, [label for label, other in zip(predictions, dataset_names, strict=True) if other == name])
        for name in dict.fromkeys(dataset_names)
    ]
    rows = [
        [
            class_name,
            *(f"{labels.count(class_name)} ({labels.count(class_name) / len(labels):.0%})" for _, labels in groups),
        ]
        for class_name in class_names
    ]
    return format_markdown_table(["predicted class", *(name for name, _ in groups)], rows)


def analyze_domains(
    model_name: str, counter: CrowdCounter, sample_sets: SampleSets, device: str
) -> tuple[str, list[ScatterPanel]]:
    """Return the model's class table, or why it has none, and its t-SNE panels (MDKNet, figure 6)."""
    if counter.card.network.get("modulator", "isbn") != "isbn":
        return "The network has no IsBN, so it has no domain parameters.", []
    extractor, class_names = DomainFeatureExtractor(counter.model_path, device), list_class_names(counter.card)
    features = [extractor.extract_features(sample.image_path) for group in sample_sets.values() for sample in group]
    labelings = {"dataset": [name for name, group in sample_sets.items() for _ in group]}
    text = "The domain classifier was not trained, or has one class."
    if class_names:
        labelings["predicted class"] = [class_names[feature.class_index] for feature in features]
        text = tabulate_classes(class_names, labelings["predicted class"], labelings["dataset"])
    gammas = np.stack([feature.parameters.chunk(2)[0].numpy() for feature in features])
    if len(np.unique(gammas, axis=0)) < MIN_EMBEDDING_COUNT:
        return f"{text}\n\nt-SNE needs {MIN_EMBEDDING_COUNT} images with different parameters.", []
    positions = TSNE(perplexity=min(30, max(1, len(gammas) / 3)), random_state=0).fit_transform(gammas / gammas.std())
    return text, [ScatterPanel(f"{model_name}: gamma by {key}", positions, labels) for key, labels in labelings.items()]


def build_truth_panels(sample: Sample) -> list[MapPanel]:
    image, (width, height) = load_image(sample.image_path, MAX_PANEL_SIDE), read_image_size(sample.image_path)
    columns, rows = np.clip(sample.points, 0, (width, height)).T
    impulses = np.histogram2d(rows, columns, image.size[::-1], [(0, height), (0, width)])[0]
    density = gaussian_filter(impulses, GAUSSIAN_SIGMA) * impulses.size / (width * height)
    return [
        MapPanel(sample.image_path.name, np.asarray(image), "image"),
        MapPanel(f"truth: {len(sample.points):,}", density, "density"),
    ]


def build_model_panels(model_name: str, counter: CrowdCounter, sample: Sample) -> list[MapPanel]:
    result = counter.count_image(sample.image_path)
    density = result.density_map / math.prod(result.cell_size)
    panels = [MapPanel(f"{model_name}: {result.count:,.1f}", density, "density")]
    if stride := counter.card.layout.heatmap_stride:
        max_side = min(2 * MAX_PANEL_SIDE, round(max(result.width, result.height) * result.scale))
        factor = max_side / max(result.width, result.height)
        size = (math.ceil(result.width * factor), math.ceil(result.height * factor))
        image = load_image(sample.image_path, max_side).resize(size)
        logits = counter.runtime.run_network(image, is_concurrent=False)["heatmap"]
        heatmap = expit(logits[: math.ceil(image.height / stride), : math.ceil(image.width / stride)])
        panels.append(MapPanel(f"{model_name}: localization", heatmap, "localization"))
    return panels


def select_examples(samples: Sequence[Sample]) -> list[Sample]:
    ordered = sorted(samples, key=lambda sample: len(sample.points))
    return list(dict.fromkeys(ordered[int(quantile * len(ordered))] for quantile in EXAMPLE_QUANTILES))


def write_domain_report(
    model_paths: Sequence[str | Path],
    dataset_paths: Sequence[Path],
    output_directory: Path,
    device: str = "cpu",
    *,
    columns: str | None = None,
    overwrite: bool = False,
) -> str:
    """Write report.md and its figures for the datasets' evaluation splits, and return the report's text."""
    counters = [CrowdCounter(path, device=device) for path in model_paths]
    models = dict(zip(make_unique([counter.card.name for counter in counters]), counters, strict=True))
    datasets = [load_dataset(path, columns=columns) for path in dataset_paths]
    input_paths = [*model_paths, *(path for dataset in datasets for path in dataset.input_paths)]
    guard = OutputGuard(input_paths, overwrite=overwrite)
    for name in (MAPS_NAME, EMBEDDING_NAME, REPORT_NAME):
        guard.check_path(output_directory / name, REPORT_TAG)
    dataset_names = make_unique([dataset.name for dataset in datasets])
    sample_sets = dict(zip(dataset_names, map(select_evaluation_samples, datasets), strict=True))
    sample_sets = select_per_dataset(sample_sets, MAX_IMAGE_COUNT)

    map_rows = [
        build_truth_panels(sample)
        + [panel for name, counter in models.items() for panel in build_model_panels(name, counter, sample)]
        for samples in sample_sets.values()
        for sample in select_examples(samples)
    ]
    plot_maps(map_rows, output_directory / MAPS_NAME, REPORT_TAG)
    analyses = {name: analyze_domains(name, counter, sample_sets, device) for name, counter in models.items()}
    blocks = [f"## {name}\n\n{text}" for name, (text, _) in analyses.items()]
    blocks.append(f"Truth, density and localization maps: {output_directory / MAPS_NAME}")
    if embedding_rows := [panels for _, panels in analyses.values() if panels]:
        plot_embeddings(embedding_rows, output_directory / EMBEDDING_NAME, REPORT_TAG)
        blocks.append(f"t-SNE of IsBN's gamma: {output_directory / EMBEDDING_NAME}")
    report = "\n\n".join(blocks)
    with write_atomically(output_directory / REPORT_NAME) as path:
        path.write_text(f"{report}\n\n<!-- {REPORT_TAG} -->\n", encoding="utf-8")
    return report
