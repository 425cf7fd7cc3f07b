"""The core class of each training image: its dataset, or one of the splits of MDKNet's section IV-C3."""

from collections.abc import Sequence

import torch
from torch import Tensor

from crowdtally.datasets.sample import Sample
from crowdtally.errors import UsageError
from crowdtally.images.decoding import read_image_size
from crowdtally.training.domains.config import DomainConfig

MAX_IMAGE_SIDE = 2048  # section IV-A3: a larger image is shrunk before it is cropped


def compute_density_levels(counts: Tensor, minimum: Tensor, maximum: Tensor, level_count: int) -> Tensor:
    """Return each count's index among `level_count` equal-width ranges from `minimum` to `maximum`."""
    width = (maximum - minimum).float().clamp(min=1e-6)
    return ((counts - minimum) * level_count / width).clamp(0, level_count - 1).long()


def compute_mean_crop_count(sample: Sample, crop_size: int) -> float:
    """Return the image's count times the fraction of its area that one crop covers."""
    width, height = read_image_size(sample.image_path)
    crop_side = crop_size * max(1, max(width, height) / MAX_IMAGE_SIDE)
    return len(sample.points) * min(1, crop_side / width) * min(1, crop_side / height)


def cluster_images(model: str, samples: Sequence[Sample], class_count: int, seed: int) -> Tensor:
    """Return the K-means cluster of each image's psi(phi(x)) under `model`."""
    from sklearn.cluster import KMeans

    from crowdtally.training.domains.features import DomainFeatureExtractor

    if len(samples) < class_count:
        raise UsageError(f"domains.class_count = {class_count} exceeds the {len(samples)} training images")
    extractor = DomainFeatureExtractor(model, "cuda" if torch.cuda.is_available() else "cpu")
    parameters = torch.stack([extractor.extract_features(sample.image_path).parameters for sample in samples])
    return torch.from_numpy(KMeans(class_count, n_init=10, random_state=seed).fit_predict(parameters.numpy())).long()


def assign_classes(
    config: DomainConfig, samples: Sequence[Sample], image_domains: Sequence[int] | Tensor, crop_size: int, seed: int
) -> tuple[Tensor, int]:
    """Return the core class of each sample, (images,), and the number of core classes."""
    match config.classes:
        case "dataset":
            classes = torch.as_tensor(image_domains, dtype=torch.int64)
            return classes, int(classes.max()) + 1
        case "random":
            classes = torch.randperm(len(samples), generator=torch.Generator().manual_seed(seed)) % config.class_count
        case "density":
            counts = torch.tensor([compute_mean_crop_count(sample, crop_size) for sample in samples])
            classes = compute_density_levels(counts, counts.min(), counts.max(), config.class_count)
        case "kmeans":
            assert config.kmeans_model is not None
            classes = cluster_images(config.kmeans_model, samples, config.class_count, seed)
    return classes, config.class_count
