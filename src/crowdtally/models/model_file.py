"""Reads and checks a model file. The few protobuf fields that this needs are read here, without the onnx package."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from crowdtally.errors import ModelError
from crowdtally.models.card import CARD_METADATA_KEY, FORMAT_VERSION, ModelCard
from crowdtally.settings import Settings, describe_validation_error

MAX_MODEL_BYTES = 2**31  # protobuf's limit
HASH_LENGTH = 12

# Field numbers and data types of onnx.proto.
MODEL_GRAPH, MODEL_METADATA = 7, 14
ENTRY_KEY, ENTRY_VALUE = 1, 2
GRAPH_INITIALIZER = 5
TENSOR_DATA_TYPE, TENSOR_FLOAT_DATA, TENSOR_NAME, TENSOR_RAW_DATA, TENSOR_EXTERNAL_DATA = 2, 4, 8, 9, 13
EXPONENT_MASKS = {b"\x01": np.array(0x7F800000, "<u4"), b"\x0a": np.array(0x7C00, "<u2")}  # FLOAT, FLOAT16
VARINT, LENGTH_DELIMITED = 0, 2
FIXED_LENGTHS = {1: 8, 5: 4}  # by wire type


@dataclass(frozen=True, eq=False)
class ModelFile:
    path: Path
    content: bytes
    card: ModelCard
    content_hash: str  # the leading hexadecimal digits of the file's SHA-256


def read_varint(message: memoryview, offset: int) -> tuple[int, int]:
    """Return the integer at `offset` and the offset after it."""
    value = 0
    for index, byte in enumerate(message[offset : offset + 10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, offset + index + 1
    raise ValueError("unterminated varint")


def iterate_fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yield the number and the encoded value of each field of a protobuf message."""
    offset = 0
    while offset < len(message):
        tag, start = read_varint(message, offset)
        number, wire_type = divmod(tag, 8)
        if wire_type == VARINT:
            offset = read_varint(message, start)[1]
        elif wire_type == LENGTH_DELIMITED:
            length, start = read_varint(message, start)
            offset = start + length
        elif wire_type in FIXED_LENGTHS:
            offset = start + FIXED_LENGTHS[wire_type]
        else:
            raise ValueError(f"invalid wire type {wire_type}")
        if number == 0 or offset > len(message):
            raise ValueError(f"invalid field {number}")
        yield number, message[start:offset]


def find_fields(message: memoryview, number: int) -> Iterator[memoryview]:
    return (value for field_number, value in iterate_fields(message) if field_number == number)


def check_tensor(tensor: dict[int, memoryview], path: Path) -> None:
    """Refuse non-finite weights here, since a ReLU or a quantiser can turn NaN into a plausible zero."""
    name = bytes(tensor.get(TENSOR_NAME, b"")).decode()
    if TENSOR_EXTERNAL_DATA in tensor:
        raise ModelError(f"{path}: the tensor {name} is stored in another file")
    mask = EXPONENT_MASKS.get(bytes(tensor.get(TENSOR_DATA_TYPE, b"")))
    data = tensor.get(TENSOR_RAW_DATA, tensor.get(TENSOR_FLOAT_DATA))
    if mask is not None and data and (np.frombuffer(data, mask.dtype) & mask).max() == mask:
        raise ModelError(f"{path}: the tensor {name} holds NaN or infinity")


def validate_card_table[T: Settings](table_type: type[T], values: Any, path: Path) -> T:
    """Validate the card or one of its tables. A program writes cards, so an unknown key is seldom a typing error."""
    try:
        return table_type.model_validate(values)
    except ValidationError as error:
        description = describe_validation_error(error)
        if unknown_keys := re.findall(r"unknown key ('[^']*')", description):
            raise ModelError(
                f"{path}: the model card has keys that this release does not know ({', '.join(unknown_keys)}): "
                "upgrade crowdtally"
            ) from error
        raise ModelError(f"{path}: invalid model card: {description}") from error


def parse_card(card_json: bytes, path: Path) -> ModelCard:
    try:
        values = json.loads(card_json)
    except ValueError as error:
        raise ModelError(f"{path}: the model card is not valid JSON: {error}") from error
    version = values.get("format_version") if isinstance(values, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ModelError(
            f"{path}: model format version {version} is newer than version {FORMAT_VERSION}: upgrade crowdtally"
        )
    return validate_card_table(ModelCard, values, path)


def read_model_file(path: Path) -> ModelFile:
    """Return the content and the card of a model file, or raise a ModelError that names the file and the cause."""
    try:
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise ModelError(f"{path}: not an ONNX model file: larger than {MAX_MODEL_BYTES:,} bytes")
        content = path.read_bytes()
        model = memoryview(content)
        entries = (dict(iterate_fields(entry)) for entry in find_fields(model, MODEL_METADATA))
        metadata = {bytes(entry.get(ENTRY_KEY, b"")).decode(): entry.get(ENTRY_VALUE, b"") for entry in entries}
        if CARD_METADATA_KEY not in metadata:
            raise ModelError(f"{path}: not a crowdtally model: it has no model card")
        card = parse_card(bytes(metadata[CARD_METADATA_KEY]), path)
        for graph in find_fields(model, MODEL_GRAPH):
            for tensor in find_fields(graph, GRAPH_INITIALIZER):
                check_tensor(dict(iterate_fields(tensor)), path)
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}") from error
    except ValueError as error:
        raise ModelError(f"{path}: not an ONNX model file, or a truncated one") from error
    return ModelFile(path, content, card, hashlib.sha256(content).hexdigest()[:HASH_LENGTH])


def read_card(path: Path) -> ModelCard:
    return read_model_file(Path(path)).card
