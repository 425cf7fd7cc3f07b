"""Select the frames of a video that together show all that it shows, in one pass and in constant memory."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import shapely
from PIL import Image

from crowdtally.survey.views import geometry
from crowdtally.survey.views.agreement import measure_agreement
from crowdtally.survey.views.features import GrayImage, convert_to_gray, get_size, measure_sharpness, shrink_image
from crowdtally.survey.views.geometry import Homography
from crowdtally.survey.views.tracking import TRACKING_PIXELS, CameraTracker, detect_corners

# Shares of a frame's area.
KEYFRAME_CHANGE = 0.35  # a sharp frame that differs by this much from the last keyframe is the next
MAX_CHANGE = 0.5  # and so is a blurred one that differs by this much
MAX_MISSED_SHARE = 0.01  # seen since the last keyframe, and about to leave the frame, as at the turn of a pan

RECENT_KEYFRAME_COUNT = 6
MIN_SHARPNESS_RATIO = 0.85
BLURRED_SHARPNESS_RATIO = 0.7
MAX_BLUR_SECONDS = 1.0
SCENE_CHECK_SECONDS = 2.0
MIN_SCENE_AGREEMENT = 0.1


@dataclass(eq=False)
class Frame:
    timestamp: float
    image: Image.Image
    gray: GrayImage  # at the tracker's resolution
    sharpness: float
    pose: Homography  # from `gray` to the last keyframe's


class KeyframeSelector:
    """Calls `add_keyframe(timestamp, image, homography to the previous keyframe or None)` for each keyframe.

    `remove_keyframes(count)` withdraws the last keyframes, if they prove to be a moment of blur.
    """

    def __init__(
        self,
        add_keyframe: Callable[[float, Image.Image, Homography | None], None],
        remove_keyframes: Callable[[int], None],
    ) -> None:
        self.add_keyframe, self.remove_keyframes = add_keyframe, remove_keyframes
        self.skipped_timestamps: list[float] = []  # of frames that are too blurred to locate
        self.tracker: CameraTracker | None = None
        self.candidate: Frame | None = None  # shows the most that no keyframe does

    def start_shot(self, frame: Frame) -> None:
        self.flush_candidate()
        self.tracker = CameraTracker(frame.gray)
        self.shot_timestamps: list[float] = []
        self.shot_sharpness = 0.0
        self.recent_poses: deque[Homography] = deque(maxlen=RECENT_KEYFRAME_COUNT)
        self.commit_frame(frame)

    def project_frame(self, pose: Homography) -> shapely.Polygon:
        size = get_size(self.keyframe.gray)
        return geometry.project_polygon(pose, geometry.get_corners(size), geometry.get_corners(size, -1)[::2].ravel())

    def commit_frame(self, frame: Frame) -> None:
        assert self.tracker
        to_gray = geometry.create_resize(frame.image.size, get_size(frame.gray))
        homography = geometry.invert_homography(to_gray) @ frame.pose @ to_gray
        self.add_keyframe(frame.timestamp, frame.image, homography if self.shot_timestamps else None)
        self.shot_timestamps.append(frame.timestamp)
        self.shot_sharpness = max(self.shot_sharpness, frame.sharpness)
        to_frame = geometry.invert_homography(frame.pose)
        self.tracker.change_reference(to_frame)
        self.recent_poses = deque([*(to_frame @ pose for pose in self.recent_poses), np.eye(3)], RECENT_KEYFRAME_COUNT)
        self.keyframe, self.candidate, self.check_timestamp = frame, None, frame.timestamp
        self.covered = shapely.union_all([self.project_frame(pose) for pose in self.recent_poses])
        self.uncovered, self.candidate_area = shapely.Polygon(), MAX_MISSED_SHARE / 2 * frame.gray.size

    def flush_candidate(self) -> None:
        if self.candidate:
            self.commit_frame(self.candidate)

    def has_scene_changed(self, frame: Frame) -> bool:
        """Tracking continues through a dissolve, which only a comparison with the keyframe reveals."""
        if frame.timestamp < self.check_timestamp + SCENE_CHECK_SECONDS:
            return False
        self.check_timestamp = frame.timestamp
        return measure_agreement(frame.gray, self.keyframe.gray, frame.pose).share < MIN_SCENE_AGREEMENT

    def add_tracked_frame(self, frame: Frame, tracker: CameraTracker) -> None:
        if (self.uncovered - self.project_frame(tracker.pose)).area > MAX_MISSED_SHARE * frame.gray.size:
            self.flush_candidate()
        frame.pose = tracker.pose
        footprint = self.project_frame(frame.pose)
        shared_area = (footprint & shapely.box(0, 0, *get_size(frame.gray))).area
        change = 1 - shared_area / max(footprint.area, frame.gray.size)
        is_sharp = frame.sharpness >= MIN_SHARPNESS_RATIO * self.keyframe.sharpness
        is_sharper = MIN_SHARPNESS_RATIO * frame.sharpness > self.keyframe.sharpness
        if change >= (KEYFRAME_CHANGE if is_sharp else MAX_CHANGE) or is_sharper or self.has_scene_changed(frame):
            self.commit_frame(frame)
            return
        uncovered = footprint - self.covered
        if uncovered.area > self.candidate_area:
            self.candidate, self.candidate_area = frame, uncovered.area
        if self.candidate:
            self.uncovered = (self.uncovered | uncovered).buffer(0).simplify(0.25)

    def add_frame(self, timestamp: float, image: Image.Image) -> None:
        gray = convert_to_gray(image)
        frame = Frame(timestamp, image, shrink_image(gray, TRACKING_PIXELS), measure_sharpness(gray), np.eye(3))
        if self.tracker is None:
            self.start_shot(frame)
        elif image.size == self.keyframe.image.size and self.tracker.track_frame(frame.gray):
            self.add_tracked_frame(frame, self.tracker)
        elif len(detect_corners(frame.gray)) == 0 or (
            frame.sharpness < BLURRED_SHARPNESS_RATIO * self.keyframe.sharpness
            and timestamp - self.tracked_timestamp <= MAX_BLUR_SECONDS
        ):
            self.skipped_timestamps.append(timestamp)
            return
        else:
            is_brief = self.tracked_timestamp - self.shot_timestamps[0] <= MAX_BLUR_SECONDS
            if is_brief and self.shot_sharpness < BLURRED_SHARPNESS_RATIO * frame.sharpness:
                self.remove_keyframes(len(self.shot_timestamps))
                self.skipped_timestamps += self.shot_timestamps
                self.candidate = None
            self.start_shot(frame)
        self.tracked_timestamp: float = timestamp
