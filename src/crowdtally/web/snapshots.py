"""A CountResult as signed text. The page holds it and sends it back, so the server keeps nothing between requests."""

import base64
import hmac
import io
import json
import secrets
from dataclasses import fields
from typing import Any

import numpy as np
from starlette.exceptions import HTTPException

from crowdtally.inference.result import CountResult
from crowdtally.models.card import ModelCard


class SnapshotCodec:
    """The key lasts as long as the process, so only this model's own results are ever deserialised."""

    def __init__(self, card: ModelCard) -> None:
        self.card = card
        self.key = secrets.token_bytes(32)

    def compute_signature(self, payload: bytes) -> bytes:
        return hmac.digest(self.key, payload, "sha256").hex().encode()

    def encode_result(self, result: CountResult) -> str:
        values = {field.name: getattr(result, field.name) for field in fields(result) if field.name != "card"}
        arrays: dict[str, Any] = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
        buffer = io.BytesIO()
        np.savez(buffer, scalars=json.dumps({name: values[name] for name in values.keys() - arrays.keys()}), **arrays)
        payload = base64.b64encode(buffer.getbuffer())
        return (self.compute_signature(payload) + b"." + payload).decode()

    def decode_result(self, snapshot: bytes) -> CountResult:
        signature, _, payload = snapshot.partition(b".")
        if not hmac.compare_digest(signature, self.compute_signature(payload)):
            raise HTTPException(409, "the snapshot was not made by this run of the server; count the image again")
        with np.load(io.BytesIO(base64.b64decode(payload))) as archive:
            values = dict(archive)
        for name, value in json.loads(values.pop("scalars").item()).items():
            values[name] = tuple(value) if isinstance(value, list) else value
        return CountResult(card=self.card, **values)
