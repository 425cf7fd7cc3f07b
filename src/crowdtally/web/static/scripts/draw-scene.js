// Draws zones, ignored areas and ground control points on the stage's canvas.

import { OUTLINE_COLOR } from "./draw-points.js";
import { listHandles } from "./scene.js";
import { state } from "./store.js";
import { mapSceneToStage } from "./tools.js";

const ZONE_COLOR = "#ffffff";
const IGNORED_FILL = "#14181bb8";
const CONTROL_POINT_COLOR = "#ff8ad8";
const HANDLE_RADIUS = 4.5;
const LABEL_HEIGHT = 20;
const MAX_LABEL_WIDTH = 220;

function drawOutline(context, vertices, { isClosed = true, fillColor } = {}) {
  context.beginPath();
  for (const vertex of vertices) context.lineTo(...vertex);
  if (isClosed) context.closePath();
  if (fillColor) {
    context.fillStyle = fillColor;
    context.fill();
  }
  for (const [color, width] of [
    [OUTLINE_COLOR, 4],
    [ZONE_COLOR, 2],
  ]) {
    Object.assign(context, { strokeStyle: color, lineWidth: width, lineJoin: "round" });
    context.stroke();
  }
}

function drawHandle(context, [x, y], color) {
  Object.assign(context, { fillStyle: color, strokeStyle: OUTLINE_COLOR, lineWidth: 1.5 });
  context.beginPath();
  context.rect(x - HANDLE_RADIUS, y - HANDLE_RADIUS, 2 * HANDLE_RADIUS, 2 * HANDLE_RADIUS);
  context.fill();
  context.stroke();
}

function drawLabel(context, text, [x, y], color) {
  Object.assign(context, { font: "600 13px system-ui, sans-serif", textAlign: "center", textBaseline: "middle" });
  const width = Math.min(context.measureText(text).width, MAX_LABEL_WIDTH) + 12;
  context.fillStyle = color;
  context.beginPath();
  context.roundRect(x - width / 2, y - LABEL_HEIGHT / 2, width, LABEL_HEIGHT, 4);
  context.fill();
  context.fillStyle = OUTLINE_COLOR;
  context.fillText(text, x, y + 1, MAX_LABEL_WIDTH);
}

const computeMeanPoint = (points) =>
  [0, 1].map((axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length);

export function drawScene(context, viewport) {
  const { scene, tool, draftPolygon } = state;
  const project = (points) => mapSceneToStage(viewport, points);
  for (const { polygon } of scene.ignored_areas) {
    // Labels cover the whole photo, so the Correct tool leaves the points of ignored areas visible.
    drawOutline(context, project(polygon), { fillColor: tool === "points" ? null : IGNORED_FILL });
  }
  for (const { name, polygon } of scene.zones) {
    drawOutline(context, project(polygon));
    if (tool !== "points") drawLabel(context, name, computeMeanPoint(project(polygon)), ZONE_COLOR);
  }
  drawOutline(context, project(draftPolygon), { isClosed: false });
  for (const handle of project([...listHandles(scene, tool), ...draftPolygon])) drawHandle(context, handle, ZONE_COLOR);
  if (tool === "points") return;
  project(listHandles(scene, "ground")).forEach(([x, y], index) => {
    drawHandle(context, [x, y], CONTROL_POINT_COLOR);
    drawLabel(context, String(index + 1), [x, y - LABEL_HEIGHT], CONTROL_POINT_COLOR);
  });
}
