import json

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crowdtally import CrowdCounter
from crowdtally.errors import ModelError, UsageError
from crowdtally.models.card import CARD_METADATA_KEY
from crowdtally.models.model_file import read_card
from crowdtally.models.registry import resolve_model_path
from tests.inference.helpers import write_model


@pytest.fixture
def edit_model(tmp_path):
    def edit(function):
        model = onnx.load(write_model(tmp_path / "model.onnx"))
        function(model)
        (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
        return tmp_path / "model.onnx"

    return edit


def test_names_and_paths_resolve(tmp_path):
    assert read_card(resolve_model_path("fast")).name == "fast"
    assert read_card(resolve_model_path(str(write_model(tmp_path / "model.onnx")))).name == "test"
    with pytest.raises(UsageError, match=r"fastest: no such model file.*fast, accurate"):
        resolve_model_path("fastest")


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({}, "no model card"),
        ({CARD_METADATA_KEY: "{"}, "not valid JSON"),
        ({CARD_METADATA_KEY: json.dumps({"name": "x"})}, "invalid model card: network"),
        ({CARD_METADATA_KEY: json.dumps({"format_version": 99, "new_key": 1})}, "version 99 is newer"),
        ({CARD_METADATA_KEY: json.dumps({"new_key": 1})}, r"not know \('new_key'\): upgrade crowdtally"),
        ({CARD_METADATA_KEY: json.dumps({"input": {"mirrors": 1}})}, r"not know \('mirrors'\): upgrade crowdtally"),
    ],
)
def test_invalid_card_is_refused(edit_model, metadata, cause):
    with pytest.raises(ModelError, match=rf"model\.onnx: .*{cause}"):
        read_card(edit_model(lambda model: onnx.helper.set_model_props(model, metadata)))


@pytest.mark.parametrize("value", [np.float16("nan"), np.float32("nan"), np.float32("-inf")])
def test_non_finite_weight_is_refused(edit_model, value):
    tensor = onnx.numpy_helper.from_array(np.array([1, value], value.dtype), "conv.weight")
    with pytest.raises(ModelError, match=r"conv\.weight holds NaN or infinity"):
        CrowdCounter(edit_model(lambda model: model.graph.initializer.append(tensor)))


def test_missing_and_external_tensors_are_refused(edit_model):
    with pytest.raises(ModelError, match=r"model\.onnx: cannot load the graph.*eight"):
        CrowdCounter(edit_model(lambda model: model.graph.initializer.pop()))
    with pytest.raises(ModelError, match="stored in another file"):
        CrowdCounter(
            edit_model(
                lambda model: onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights.bin")
            )
        )


@given(st.binary(max_size=64), st.floats(0, 0.99))
def test_other_and_truncated_files_are_refused(tmp_path_factory, content, share):
    path = write_model(tmp_path_factory.getbasetemp() / "corrupt.onnx")
    for corrupt_content in (path.read_bytes()[: int(share * path.stat().st_size)], content):
        path.write_bytes(corrupt_content)
        with pytest.raises(ModelError, match=r"corrupt\.onnx: not a"):
            read_card(path)
