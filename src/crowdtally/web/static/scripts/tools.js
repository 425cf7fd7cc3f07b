// What a click or a drag on the photo does, for each tool. Positions are stage pixels.

import { togglePoint } from "./labels.js";
import { findNearestIndex, roundPoint } from "./points.js";
import { addControlPoint, addPolygon, editScene, getSceneSize, listHandles } from "./scene.js";
import { state, updateState } from "./store.js";

const POINT_HIT_RADIUS = matchMedia("(pointer: coarse)").matches ? 14 : 7;
const HANDLE_HIT_RADIUS = POINT_HIT_RADIUS + 4;
export const MIN_VERTEX_COUNT = 3;

export const TOOL_HINTS = {
  pan: "Drag to move the photo. Scroll or pinch to zoom.",
  points: "Click a missed head to add a point, or a wrong point to remove it. Zoom in where heads are close together.",
  zones: "Click each corner of the zone, then the first corner again. Drag a corner to move it.",
  ignored_areas:
    "Outline what must not be counted, such as a poster or a screen: click each corner, then the first again.",
  ground:
    "Click four or more spots on level ground, such as the corners of a square, then type their positions in metres.",
};

/** Photo pixels per scene pixel, on each axis. */
const getSceneScale = (viewport) => getSceneSize().map((size, axis) => viewport.photoSize[axis] / size);

export function mapSceneToStage(viewport, positions) {
  const scale = getSceneScale(viewport);
  return positions.map(([x, y]) => viewport.mapToStage([x * scale[0], y * scale[1]]));
}

function mapStageToScene(viewport, position) {
  const scale = getSceneScale(viewport);
  return roundPoint(viewport.clampToPhoto(viewport.mapToPhoto(position)).map((value, axis) => value / scale[axis]));
}

export function finishPolygon() {
  if (state.draftPolygon.length < MIN_VERTEX_COUNT) return;
  addPolygon(state.tool, state.draftPolygon);
  cancelPolygon();
}

export const cancelPolygon = () => updateState({ draftPolygon: [] });

function clickPolygon(viewport, position) {
  const draft = state.draftPolygon;
  const index = findNearestIndex(mapSceneToStage(viewport, draft), position, HANDLE_HIT_RADIUS);
  if (index < 0) updateState({ draftPolygon: [...draft, mapStageToScene(viewport, position)] });
  else if (index === 0 || index === draft.length - 1) finishPolygon(); // the last vertex: a double click
}

const findHandleIndex = (viewport, position) =>
  findNearestIndex(mapSceneToStage(viewport, listHandles(state.scene, state.tool)), position, HANDLE_HIT_RADIUS);

export function applyTool(viewport, position) {
  const photoPosition = viewport.mapToPhoto(position);
  const isInsidePhoto = photoPosition.every((value, axis) => value >= 0 && value <= viewport.photoSize[axis]);
  if (!state.selectedPhoto.result || state.tool === "pan") return;
  if (state.tool === "points") {
    if (isInsidePhoto) togglePoint(state.selectedPhoto, photoPosition, POINT_HIT_RADIUS / viewport.scale);
  } else if (state.tool === "ground") {
    if (isInsidePhoto && findHandleIndex(viewport, position) < 0) addControlPoint(mapStageToScene(viewport, position));
  } else {
    clickPolygon(viewport, position);
  }
}

/** Return a function that moves the handle at `position`, or null if there is none. */
export function grabHandle(viewport, position) {
  const index = state.selectedPhoto.result ? findHandleIndex(viewport, position) : -1;
  if (index < 0) return null;
  const { tool } = state;
  const mergeKey = Symbol("drag");
  return (newPosition) => {
    const scenePosition = mapStageToScene(viewport, newPosition);
    editScene((scene) => listHandles(scene, tool)[index]?.splice(0, 2, ...scenePosition), mergeKey);
  };
}
