"""Our quantiser against ONNX Runtime's `quantize_static`: `python -m benchmarks.quantization DATA [DATA ...]`.

The drift is the summed absolute difference from the float model's counts, over their sum, on validation images.
A model that is already int8 stands for our quantiser, and its stored weights give the float model.
"""

import argparse
import contextlib
import io
import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from crowdtally import CrowdCounter, ModelCard, load_dataset, load_network, quantize_model, split_for_training
from crowdtally.export.calibration import select_samples
from crowdtally.export.onnx_file import export_model, save_model
from crowdtally.export.quantization.quantizer import MIN_INTEGER_CHANNELS
from crowdtally.export.quantization.samples import sample_crops
from crowdtally.runtimes.onnx_runtime import save_folded_graph

CROP_SIZE, CROP_COUNT, CROPS_PER_PASS = 512, 36, 4  # the activations of a pass are in memory together
CALIBRATIONS = {
    "MinMax": {},
    "Percentile 99.99": {"CalibPercentile": 99.99},
    "Percentile 99.999": {"CalibPercentile": 99.999},
    "Entropy": {},
}
# Without VNNI, signed weights saturate unless their range is reduced. Unsigned weights do not, but are slower.
WEIGHT_TYPES = ("QInt8", "QUInt8")


class CropReader:
    """ONNX Runtime's CalibrationDataReader."""

    def __init__(self, crops: Sequence[np.ndarray]) -> None:
        self.crops, self.remaining = crops, iter(crops)

    def __len__(self) -> int:
        return len(self.crops)

    def set_range(self, start_index: int, end_index: int) -> None:
        self.remaining = iter(self.crops[start_index:end_index])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({"image": crop} for crop in self.remaining), None)


def list_readouts(graph: onnx.GraphProto) -> list[str]:
    """Return the convolutions with few output channels, which our quantiser also leaves in float."""
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
    return [
        node.name for node in graph.node if node.op_type == "Conv" and shapes[node.input[1]][0] < MIN_INTEGER_CHANNELS
    ]


def quantize_with_runtime(
    folded_path: Path, card: ModelCard, crops: Sequence[np.ndarray], calibration: str, weight_type: str
) -> Path:
    """Quantise the convolutions, with a scale per output channel. Everything else stays in float."""
    from onnxruntime import quantization  # after crowdtally has turned its telemetry off

    path = folded_path.with_name("runtime.onnx")
    with contextlib.redirect_stdout(io.StringIO()):
        quantization.quantize_static(
            folded_path,
            path,
            CropReader(crops),
            op_types_to_quantize=["Conv", "Relu"],
            nodes_to_exclude=list_readouts(onnx.load(folded_path).graph),
            per_channel=True,
            reduce_range=weight_type == "QInt8",
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType[weight_type],
            calibrate_method=quantization.CalibrationMethod[calibration.split()[0]],
            calibration_cache_path=folded_path.with_name(f"{calibration}.json"),
            extra_options={"CalibStridedMinMax": CROPS_PER_PASS} | CALIBRATIONS[calibration],
        )
    save_model(onnx.load(path), card, path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--model", default="fast")
    parser.add_argument("--image-count", type=int, default=18, help="of each dataset")
    options = parser.parse_args()
    logging.disable(logging.WARNING)  # quantize_static's advice on preprocessing
    splits = [split_for_training(load_dataset(path)) for path in options.data]
    train_paths, validation_paths = (
        [sample.image_path for samples in sample_sets for sample in select_samples(samples, options.image_count)]
        for sample_sets in zip(*splits, strict=True)
    )

    def count_people(path: Path) -> np.ndarray:
        return np.array([result.count for result in CrowdCounter(path).count_images(validation_paths)])

    with tempfile.TemporaryDirectory() as directory:
        counter = CrowdCounter(options.model)
        float_path, folded_path, our_path = (Path(directory, f"{name}.onnx") for name in ("float", "folded", "ours"))
        export_model(load_network(options.model), counter.card.model_copy(update={"quantized": False}), float_path)
        float_counts = count_people(float_path)

        def print_drift(name: str, path: Path) -> None:
            changes = (count_people(path) - float_counts) / float_counts.sum()
            print(f"{name}: drift {np.abs(changes).sum():.2%}, bias {changes.sum():+.2%}", flush=True)

        if not counter.card.quantized:
            quantize_model(float_path, train_paths, our_path)
        print_drift("crowdtally", counter.model_path if counter.card.quantized else our_path)
        save_folded_graph(float_path.read_bytes(), folded_path)
        crops = sample_crops(train_paths, counter.card, CROP_SIZE, CROP_COUNT * CROP_SIZE**2)
        crops = crops[: len(crops) // CROPS_PER_PASS * CROPS_PER_PASS]
        for calibration in CALIBRATIONS:
            for weight_type in WEIGHT_TYPES:
                path = quantize_with_runtime(folded_path, counter.card, crops, calibration, weight_type)
                print_drift(f"quantize_static, {calibration}, {weight_type} weights", path)


if __name__ == "__main__":
    main()
