"""Follow the camera from one video frame to the next, at a small fraction of the cost of matching."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from crowdtally.survey.views import geometry
from crowdtally.survey.views.agreement import extract_texture
from crowdtally.survey.views.features import GrayImage, get_size
from crowdtally.survey.views.geometry import Homography, Points
from crowdtally.survey.views.matching import MIN_INLIER_COUNT, OVERLAY_MARGIN, compute_residuals, fit_homography

TRACKING_PIXELS = 100_000
CORNER_COUNT = 150
INLIER_DISTANCE = 1.0
MIN_INLIER_SHARE = 0.3
MIN_SPREAD = 0.3  # the share of the corners' hull that the inliers span
MIN_ANCHOR_INLIER_SHARE = 0.5
MAX_ANCHOR_SHIFT = 0.08  # of the longer side


@dataclass(frozen=True, eq=False)
class Motion:
    homography: Homography
    inlier_share: float


def normalize_contrast(gray: GrayImage) -> GrayImage:
    """Give faint ground as much weight as the people who walk on it, and remove changes of exposure."""
    normalized: GrayImage = np.clip(extract_texture(gray) * 50 + 128, 0, 255).astype(np.uint8)
    return normalized


def detect_corners(gray: GrayImage) -> Points:
    """Return corners that are spread over the frame, except along its top and bottom, where captions stand still."""
    mask, margin = np.zeros_like(gray), int(OVERLAY_MARGIN * len(gray))
    mask[margin : len(gray) - margin] = 1
    spacing = math.sqrt(gray.size / CORNER_COUNT) * 0.6
    corners = cv2.goodFeaturesToTrack(gray, CORNER_COUNT, 0.005, spacing, mask=mask)
    return np.empty((0, 2)) if corners is None else corners.reshape(-1, 2).astype(np.float64)


class CameraTracker:
    """Tracks from an anchor frame, which is kept while it serves, since each change of anchor adds drift."""

    def __init__(self, gray: GrayImage) -> None:
        self.pose: Homography = np.eye(3)  # from the last tracked frame to the reference frame
        self.set_anchor(normalize_contrast(gray))

    def set_anchor(self, gray: GrayImage) -> None:
        self.anchor, self.anchor_pose, self.corners = gray, self.pose, detect_corners(gray)

    def change_reference(self, homography: Homography) -> None:
        self.pose, self.anchor_pose = homography @ self.pose, homography @ self.anchor_pose

    def estimate_motion(self, gray: GrayImage, guesses: Points) -> Motion | None:
        is_visible = ((guesses >= 0) & (guesses < get_size(gray))).all(axis=1)
        corners = self.corners[is_visible]
        if len(corners) < MIN_INLIER_COUNT:
            return None
        tracked, statuses, _ = cv2.calcOpticalFlowPyrLK(
            self.anchor,
            gray,
            corners.astype(np.float32),
            guesses[is_visible].astype(np.float32),
            winSize=(15, 15),
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        is_found = statuses.ravel().astype(np.bool_)
        sources, targets = corners[is_found] + 0.5, tracked[is_found].astype(np.float64) + 0.5
        if (homography := fit_homography(sources, targets, INLIER_DISTANCE)) is None:
            return None
        inliers = sources[compute_residuals(homography, sources, targets) < INLIER_DISTANCE]
        is_tracked = (
            len(inliers) >= max(MIN_INLIER_SHARE * len(corners), MIN_INLIER_COUNT)
            and geometry.compute_hull_area(inliers) >= MIN_SPREAD * geometry.compute_hull_area(corners)
            and not geometry.find_overlap(homography, get_size(gray), get_size(gray)).is_empty
        )
        return Motion(homography, len(inliers) / len(corners)) if is_tracked else None

    def track_frame(self, gray: GrayImage) -> bool:
        """Update `pose`, and return whether `gray` could be tracked."""
        if gray.shape != self.anchor.shape or len(self.corners) < MIN_INLIER_COUNT:
            return False
        gray = normalize_contrast(gray)
        to_previous = geometry.invert_homography(self.pose) @ self.anchor_pose
        motion = self.estimate_motion(gray, geometry.transform_points(to_previous, self.corners))
        if motion is None or motion.inlier_share < MIN_ANCHOR_INLIER_SHARE:  # perhaps beyond optical flow's range
            shift, _ = cv2.phaseCorrelate(self.anchor.astype(np.float32), gray.astype(np.float32))
            retried = self.estimate_motion(gray, self.corners + shift)
            motion = max(filter(None, (motion, retried)), key=lambda item: item.inlier_share, default=None)
        if motion is None:
            return False
        self.pose = self.anchor_pose @ geometry.invert_homography(motion.homography)
        shifts = compute_residuals(motion.homography, self.corners, self.corners)
        if motion.inlier_share < MIN_ANCHOR_INLIER_SHARE or shifts.max() > MAX_ANCHOR_SHIFT * max(gray.shape):
            self.set_anchor(gray)
        return True
