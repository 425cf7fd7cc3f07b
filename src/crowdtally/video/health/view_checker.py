"""Check each frame against the same camera's earlier frames."""

from dataclasses import dataclass
from itertools import chain

from PIL import Image

from crowdtally.inference.result import CountResult
from crowdtally.scenes.geometry import ASPECT_RATIO_TOLERANCE
from crowdtally.video.health.alignment import estimate_shift
from crowdtally.video.health.appearance import Appearance, compute_appearance, select_grid_shape
from crowdtally.video.health.comparison import Comparison
from crowdtally.video.health.diagnosis import assess_slight_degradation, has_detail, is_another_shot, list_faults
from crowdtally.video.health.faults import Fault, select_fault
from crowdtally.video.health.obstruction import Stability

REFERENCE_PERIODS_SECONDS = (15.0, 300.0)  # a reference is one to two periods old
MIN_FRAME_SIDE = 120  # pixels; a smaller frame has too little detail to compare
SUSPECT_SCORE = 0.7
ONSET_SCORE = 0.35  # suspect if the count also falls below MIN_STEADY_COUNT_RATIO of the recent reference's
MIN_STEADY_COUNT_RATIO = 0.95
RECOVERY_SCORE = 0.85  # hysteresis: a gap ends below this score
MAX_SUSPECT_SECONDS = 1800.0  # then a slight degradation enters the references
MIN_RELABEL_SECONDS = 5.0  # a gap changes its status after another kind of fault has lasted this long


@dataclass
class Reference:
    """A healthy frame, and the newer one that replaces it after `period_seconds`."""

    period_seconds: float
    appearance: Appearance
    successor: Appearance
    successor_timestamp: float

    def add_frame(self, timestamp: float, appearance: Appearance) -> None:
        if timestamp - self.successor_timestamp >= self.period_seconds:
            self.appearance, self.successor, self.successor_timestamp = self.successor, appearance, timestamp


class ViewChecker:
    """Only healthy frames become references, so a fault remains one for as long as it lasts.

    Unless `is_fixed`, a frame of another view, as after a pan or a cut, replaces the references at once. With
    `has_coordinates`, the frame must keep its shape, and a fixed view is also compared with its first frame.
    """

    def __init__(self, *, is_fixed: bool, has_coordinates: bool, frame_size: tuple[int, int] | None = None) -> None:
        self.is_fixed, self.has_coordinates, self.frame_size = is_fixed, has_coordinates, frame_size
        self.references: list[Reference] = []
        self.origin: Appearance | None = None
        self.stability = Stability()
        self.fault: Fault | None = None
        self.label_timestamp = 0.0  # when a frame last had the status of `fault`
        self.suspicion: Fault | None = None  # a degradation that is too slight for a gap
        self.clear_timestamp = 0.0  # of the last frame without a gradual suspicion
        self.new_view: tuple[float, Appearance] | None = None  # the first frame of a steady, detailed change

    def accept_view(self, timestamp: float, image: Image.Image, result: CountResult) -> None:
        """Make this frame the only reference."""
        if self.frame_size is None or not self.has_coordinates:
            self.frame_size = image.size
        self.origin = origin = compute_appearance(image, result, select_grid_shape(self.frame_size))
        self.references = [Reference(period, origin, origin, timestamp) for period in REFERENCE_PERIODS_SECONDS]
        self.fault = self.suspicion = self.new_view = None
        self.stability, self.clear_timestamp = Stability(), timestamp

    def interrupt_new_view(self) -> None:
        self.new_view = None

    def get_new_view_seconds(self, timestamp: float) -> float:
        return 0.0 if self.new_view is None else timestamp - self.new_view[0]

    def check_frame(self, timestamp: float, image: Image.Image, result: CountResult) -> Fault | None:
        """Return the frame's fault, or None if its count is valid."""
        if self.origin is None or self.frame_size is None:
            self.accept_view(timestamp, image, result)
            return None
        appearance = compute_appearance(image, result, select_grid_shape(self.frame_size))
        width, height = self.frame_size
        if abs(image.width * height / (image.height * width) - 1) > ASPECT_RATIO_TOLERANCE:
            cause = f"the frame is {image.width} x {image.height}, a different shape from {width} x {height}"
            fault: Fault | None = Fault("reshaped", float("inf"), cause, is_detailed=True)
            is_new_shot = not self.has_coordinates
        elif max(min(image.size), min(self.frame_size)) < MIN_FRAME_SIDE:
            fault, is_new_shot = None, False
        elif not (self.origin.head_counts.any() or has_detail(self.origin.gradient)):  # a start with a covered lens
            self.accept_view(timestamp, image, result)
            return None
        else:
            fault, is_new_shot = self.compare_references(timestamp, appearance, self.origin)
        if is_new_shot and not self.is_fixed:
            self.accept_view(timestamp, image, result)
            return None
        self.track_new_view(timestamp, appearance, fault)
        is_label_recent = timestamp - self.label_timestamp < MIN_RELABEL_SECONDS
        if fault and self.fault and fault.status != self.fault.status and is_label_recent:
            return self.fault
        self.fault, self.label_timestamp = fault, timestamp
        return fault

    def compare_references(
        self, timestamp: float, appearance: Appearance, origin: Appearance
    ) -> tuple[Fault | None, bool]:
        """Return the frame's fault, and whether a pan or a cut would explain it."""
        recent, older = (reference.appearance for reference in self.references)
        comparisons = [Comparison(appearance, item) for item in dict.fromkeys((recent, older))]
        fault_lists = [
            list_faults(item, self.stability if item is comparisons[0] else Stability()) for item in comparisons
        ]
        if not self.is_fixed and any(map(is_another_shot, comparisons, fault_lists)):
            return None, True
        faults = list(chain.from_iterable(fault_lists))
        checks_drift = self.is_fixed and self.has_coordinates and origin is not older  # a mount that sags over hours
        if checks_drift and (displacement := estimate_shift(appearance, origin).displacement):
            faults.append(Fault("moved", float("inf"), displacement))
        fault = select_fault(faults, RECOVERY_SCORE if self.fault else 1)
        degradations = [assess_slight_degradation(item) for item in comparisons]
        self.suspicion = gradual = select_fault(degradations, SUSPECT_SCORE)
        if gradual is None and appearance.head_counts.sum() < MIN_STEADY_COUNT_RATIO * recent.head_counts.sum():
            self.suspicion = select_fault(degradations[:1], ONSET_SCORE) or select_fault(fault_lists[0], SUSPECT_SCORE)
        if fault is None:
            self.stability = Stability(comparisons[0].matched_fraction, comparisons[0].alignment.score)
            if gradual is None:
                self.clear_timestamp = timestamp
            if gradual is None or timestamp - self.clear_timestamp >= MAX_SUSPECT_SECONDS:
                for reference in self.references:
                    reference.add_frame(timestamp, appearance)
        return fault, False

    def track_new_view(self, timestamp: float, appearance: Appearance, fault: Fault | None) -> None:
        if fault is None or not fault.is_detailed:
            self.new_view = None
        elif self.new_view is None or select_fault(
            list_faults(Comparison(appearance, self.new_view[1]), Stability()), 1
        ):
            self.new_view = timestamp, appearance
