// Draws head points on the stage's canvas.

import { groupPoints } from "./labels.js";
import { clampValue } from "./points.js";

export const OUTLINE_COLOR = "#14181b";
const DETECTED_COLOR = "#ffd60a";
const INFERRED_COLOR = "#3cc8ff";
const ADDED_COLOR = "#5dff8a";
const REMOVED_COLOR = "#ff5d52";
const MAX_RADIUS = 4;
const MAX_DISC_COUNT = 3000; // more visible points are drawn as squares, which are several times cheaper

/** Return the stage positions of the points in view, as a flat array of x, y. */
function projectVisiblePoints(viewport, points, margin) {
  const [left, top] = viewport.mapToStage([0, 0]);
  const [width, height] = viewport.stageSize;
  const coordinates = [];
  for (const point of points) {
    const x = left + point[0] * viewport.scale;
    const y = top + point[1] * viewport.scale;
    if (x > -margin && y > -margin && x < width + margin && y < height + margin) coordinates.push(x, y);
  }
  return coordinates;
}

function fillMarkers(context, coordinates, radius, color, isSquare) {
  context.fillStyle = color;
  for (let index = 0; index < coordinates.length; index += 2) {
    const x = coordinates[index];
    const y = coordinates[index + 1];
    if (isSquare) {
      context.fillRect(x - radius, y - radius, 2 * radius, 2 * radius);
    } else {
      context.beginPath();
      context.arc(x, y, radius, 0, 2 * Math.PI);
      context.fill();
    }
  }
}

function drawCrosses(context, coordinates, radius, color) {
  Object.assign(context, { strokeStyle: color, lineWidth: 1.5 });
  for (let index = 0; index < coordinates.length; index += 2) {
    context.beginPath();
    for (const slope of [-1, 1]) {
      context.moveTo(coordinates[index] - radius, coordinates[index + 1] - radius * slope);
      context.lineTo(coordinates[index] + radius, coordinates[index + 1] + radius * slope);
    }
    context.stroke();
  }
}

export function drawPoints(context, viewport, photo) {
  const { width, height, points } = photo.result;
  const meanSpacing = viewport.scale * Math.sqrt((width * height) / (points.length + 1));
  const radius = clampValue(meanSpacing / 16, 1, MAX_RADIUS);
  const groups = groupPoints(photo);
  const [inferred, detected, added, removed] = ["inferred", "detected", "added", "removed"].map((name) =>
    projectVisiblePoints(viewport, groups[name], MAX_RADIUS + 2),
  );
  const isSquare = inferred.length + detected.length > 2 * MAX_DISC_COUNT;
  for (const [coordinates, color] of [[inferred, INFERRED_COLOR], [detected, DETECTED_COLOR]]) {
    if (!isSquare) fillMarkers(context, coordinates, radius + Math.min(1, radius / 3), OUTLINE_COLOR, false);
    fillMarkers(context, coordinates, radius, color, isSquare);
  }
  fillMarkers(context, added, radius + 2, OUTLINE_COLOR, false);
  fillMarkers(context, added, radius + 1, ADDED_COLOR, false);
  if (removed.length <= 2 * MAX_DISC_COUNT) drawCrosses(context, removed, radius + 1, REMOVED_COLOR);
}
