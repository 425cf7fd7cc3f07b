"""Builds the network that a run starts from: pretrained backbone weights, or those of a model file."""

from collections.abc import Sequence

import torch

from crowdtally.errors import UsageError
from crowdtally.models.registry import resolve_model_path
from crowdtally.networks.config import NetworkConfig
from crowdtally.networks.loading import load_network_and_card
from crowdtally.networks.network import CrowdNetwork
from crowdtally.settings import validate_settings
from crowdtally.training.config import TrainingConfig
from crowdtally.training.config_loading import merge_tables
from crowdtally.training.data.sets import TrainingSet, list_domain_names


def copy_matching_weights(source: CrowdNetwork, network: CrowdNetwork, source_name: str) -> None:
    """Copy the tensors whose name and shape agree. The others, such as a resized classifier, stay as initialised."""
    state = network.state_dict()
    matches = {
        name: value for name, value in source.state_dict().items() if name in state and value.shape == state[name].shape
    }
    if any(name.startswith("backbone.") and name not in matches for name in state):
        raise UsageError(
            f"train.initial_model {source_name} has the backbone {source.config.backbone} at stride "
            f"{source.config.backbone_stride}: remove the [network] keys that differ from it"
        )
    network.load_state_dict(matches, strict=False)


def freeze_modules(network: CrowdNetwork, prefixes: Sequence[str]) -> list[str]:
    """Freeze the parameters whose names start with one of `prefixes`. Return the prefixes that match none."""
    parameters = dict(network.named_parameters())
    for name, parameter in parameters.items():
        if name.startswith(tuple(prefixes)):
            parameter.requires_grad = False
    return [prefix for prefix in prefixes if not any(name.startswith(prefix) for name in parameters)]


def initialize_network(
    config: TrainingConfig, training_sets: list[TrainingSet], teacher: CrowdNetwork | None, *, is_resumed: bool
) -> CrowdNetwork:
    """With an initial model, its network settings are the defaults of the config's [network] table."""
    train = config.train
    source = load_network_and_card(resolve_model_path(train.initial_model))[0] if train.initial_model else None
    settings = merge_tables(source.config.model_dump() if source else {}, config.network.model_dump(exclude_unset=True))
    class_count = config.domains.get_logit_count(len(list_domain_names(training_sets)))
    settings |= {"class_count": class_count, "reslt": config.domains.reslt}
    has_boxes = any(sample.head_sizes is not None for entry in training_sets for sample in entry.train_samples)
    if not has_boxes and not any(model.layout.has_head_size for model in (source, teacher) if model):
        settings["head_size"] = False  # nothing would train it, and the scale selection would follow its noise
    network_config = validate_settings(NetworkConfig, settings, "network")
    needs_pretrained = not is_resumed and (source is None or source.config.vit != network_config.vit)
    torch.manual_seed(train.seed)
    network = CrowdNetwork(network_config, load_pretrained=network_config.pretrained and needs_pretrained)
    if source and train.initial_model:
        copy_matching_weights(source, network, train.initial_model)

    multiple = network.layout.size_multiple
    if any(side % multiple for side in train.crop_size):
        raise UsageError(f"train.crop_size {list(train.crop_size)} must be a multiple of {multiple} for this network")
    if unmatched_prefixes := freeze_modules(network, train.frozen_modules):
        raise UsageError(f"train.frozen_modules: no parameter name starts with {unmatched_prefixes[0]!r}")
    return network
