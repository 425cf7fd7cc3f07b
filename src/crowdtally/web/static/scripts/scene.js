// Edits to the scene. The server validates it, and reads and writes its TOML.

import { postForm, postJson } from "./api.js";
import { applyEdit } from "./history.js";
import { hasRefusedText } from "./number-fields.js";
import { EMPTY_SCENE, state, updateState } from "./store.js";

export const MIN_CONTROL_POINT_COUNT = 4;

export const isSceneEmpty = (scene) =>
  scene.zones.length + scene.ignored_areas.length === 0 && !scene.ground_plane && !scene.alert;

export const isGroundComplete = ({ ground_plane: plane }) =>
  plane?.image_points.length >= MIN_CONTROL_POINT_COUNT && plane.world_points_m.flat().every(Number.isFinite);

/** The frame in whose pixels the scene is drawn. An empty scene takes the selected photo's size. */
export function getSceneSize() {
  const { width, height } = state.selectedPhoto.result;
  return (!isSceneEmpty(state.scene) && state.scene.image_size) || [width, height];
}

/** Change a copy of the scene with `mutate`, as one undoable edit. */
export function editScene(mutate, mergeKey) {
  const scene = structuredClone(state.scene);
  if (isSceneEmpty(scene)) scene.image_size = getSceneSize();
  mutate(scene);
  applyEdit(state, "scene", isSceneEmpty(scene) ? EMPTY_SCENE : scene, mergeKey);
}

/** Return each point that can be dragged. They are the scene's own arrays, in a stable order. */
export const listHandles = (scene, tool) =>
  tool === "ground" ? (scene.ground_plane?.image_points ?? []) : (scene[tool] ?? []).flatMap(({ polygon }) => polygon);

/** `key` is "zones" or "ignored_areas". */
export function addPolygon(key, polygon) {
  editScene((scene) => {
    let number = scene.zones.length + 1;
    while (scene.zones.some(({ name }) => name === `Zone ${number}`)) number++;
    scene[key].push(key === "zones" ? { name: `Zone ${number}`, polygon } : { polygon });
  });
}

export function addControlPoint(position) {
  editScene((scene) => {
    scene.ground_plane ??= { image_points: [], world_points_m: [] };
    scene.ground_plane.image_points.push(position);
    scene.ground_plane.world_points_m.push([undefined, undefined]);
  });
}

export function removeControlPoint(index) {
  editScene((scene) => {
    scene.ground_plane.image_points.splice(index, 1);
    scene.ground_plane.world_points_m.splice(index, 1);
    if (scene.ground_plane.image_points.length === 0) delete scene.ground_plane;
  });
}

/** Set or remove the people_per_m2 threshold of a zone's first alert that has one; other thresholds are kept. */
export function setDensityAlert(zone, threshold) {
  zone.alert ??= [];
  if (!findDensityAlert(zone)) zone.alert.push({ people_per_m2: threshold });
  else findDensityAlert(zone).people_per_m2 = threshold;
  zone.alert = zone.alert.filter((alert) => (alert.people_per_m2 ?? alert.peak_people_per_m2 ?? alert.count) != null);
}

export const findDensityAlert = (zone) => zone.alert?.find((alert) => alert.people_per_m2 != null);

const filesByScene = new WeakMap();

/** Return the scene as a TOML file, without an incomplete ground plane, or null if the scene is empty. */
export async function formatScene(scene) {
  if (isSceneEmpty(scene)) return null;
  if (hasRefusedText(scene)) throw new Error("The scene is not applied until the marked number is corrected.");
  if (!filesByScene.has(scene)) {
    const tables = isGroundComplete(scene) ? scene : { ...scene, ground_plane: undefined };
    filesByScene.set(scene, new File([await (await postJson("page/scene-file", tables)).blob()], "scene"));
  }
  return filesByScene.get(scene);
}

export async function loadScene(file) {
  const scene = { ...EMPTY_SCENE, ...(await (await postForm("page/scene", { scene: file })).json()) };
  applyEdit(state, "scene", scene);
  updateState({ savedScene: scene, draftPolygon: [] });
}
