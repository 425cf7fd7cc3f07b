// Draws head points on the stage's canvas.

import { groupPoints } from "./labels.js";
import { clampValue } from "./points.js";

export const OUTLINE_COLOR = "#14181b";
const DETECTED_COLOR = "#ffd60a";
const INFERRED_COLOR = "#3cc8ff";
const ADDED_COLOR = "#5dff8a";
const REMOVED_COLOR = "#ff5d52";
const MAX_RADIUS = 4;
const MAX_DISC_COUNT = 1500; // more visible points are drawn as squares, which are far cheaper
let squareImage = null;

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

function fillDiscs(context, coordinates, radius, color) {
  context.fillStyle = color;
  for (let index = 0; index < coordinates.length; index += 2) {
    context.beginPath();
    context.arc(coordinates[index], coordinates[index + 1], radius, 0, 2 * Math.PI);
    context.fill();
  }
}

function drawDiscs(context, coordinates, radius, color) {
  fillDiscs(context, coordinates, radius + Math.min(1, radius / 3), OUTLINE_COLOR);
  fillDiscs(context, coordinates, radius, color);
}

/** Replace the canvas with squares written straight into its pixels: one canvas call in place of one per point. */
function drawSquares(context, layers, radius) {
  const { width, height } = context.canvas;
  const ratio = devicePixelRatio;
  const side = Math.round(2 * radius * ratio);
  if (squareImage?.width !== width || squareImage.height !== height) squareImage = new ImageData(width, height);
  const pixels = new Uint32Array(squareImage.data.buffer).fill(0);
  for (const [coordinates, color] of layers) {
    const [pixel] = new Uint32Array(Uint8Array.of(...color.match(/\w\w/g).map((hex) => parseInt(hex, 16)), 255).buffer);
    for (let index = 0; index < coordinates.length; index += 2) {
      const left = Math.round(coordinates[index] * ratio - side / 2);
      const top = Math.round(coordinates[index + 1] * ratio - side / 2);
      for (let y = Math.max(top, 0); y < Math.min(top + side, height); y++) {
        for (let x = Math.max(left, 0); x < Math.min(left + side, width); x++) pixels[y * width + x] = pixel;
      }
    }
  }
  context.putImageData(squareImage, 0, 0);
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
  const layers = [
    [inferred, INFERRED_COLOR],
    [detected, DETECTED_COLOR],
  ];
  if (inferred.length + detected.length > 2 * MAX_DISC_COUNT) drawSquares(context, layers, radius);
  else for (const [coordinates, color] of layers) drawDiscs(context, coordinates, radius, color);
  drawDiscs(context, added, radius + 1, ADDED_COLOR);
  if (removed.length <= 2 * MAX_DISC_COUNT) drawCrosses(context, removed, radius + 1, REMOVED_COLOR);
}
