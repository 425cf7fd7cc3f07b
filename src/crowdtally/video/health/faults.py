"""A fault of a camera's picture."""

from dataclasses import dataclass
from typing import Literal

type FaultStatus = Literal["blurred", "hazy", "overexposed", "obstructed", "moved", "reshaped"]

MIN_SHARPNESS_RATIO = 0.55


@dataclass(frozen=True)
class Fault:
    status: FaultStatus
    score: float  # 0 for an unchanged picture, and 1 at the limit of a gap
    cause: str
    is_detailed: bool = False  # the changed part is sharp and textured, so it may be a real new view


def select_fault(faults: list[Fault], min_score: float) -> Fault | None:
    return next((fault for fault in faults if fault.score >= min_score), None)
