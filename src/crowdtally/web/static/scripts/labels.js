// Corrections to a photo's points.

import { applyEdit } from "./history.js";
import { findNearestIndex, roundPoint } from "./points.js";
import { state } from "./store.js";

export const replacePoints = (photo, points) =>
  applyEdit(photo, "labels", { ...photo.labels, points, isIncluded: true });

export const includeLabels = (photo, isIncluded) => applyEdit(photo, "labels", { ...photo.labels, isIncluded });

/** Remove the nearest point within `radius` photo pixels of `position`, or add one if there is none. */
export function togglePoint(photo, position, radius) {
  const { points } = photo.labels;
  const index = findNearestIndex(points, position, radius);
  replacePoints(photo, index < 0 ? [...points, roundPoint(position)] : points.toSpliced(index, 1));
}

const groupsByLabels = new WeakMap();

/** Sort points into the model's, by score, and those that the user added or removed. Points compare by identity. */
export function groupPoints({ labels }) {
  if (!groupsByLabels.has(labels)) {
    const { points, point_scores: scores } = labels.modelResult;
    const groups = { detected: [], inferred: [], removed: [] };
    const unmatchedPoints = new Set(labels.points);
    points.forEach((point, index) => {
      const modelGroup = scores[index] >= state.settings.min_detected_score ? groups.detected : groups.inferred;
      (unmatchedPoints.delete(point) ? modelGroup : groups.removed).push(point);
    });
    groupsByLabels.set(labels, { ...groups, added: [...unmatchedPoints] });
  }
  return groupsByLabels.get(labels);
}
