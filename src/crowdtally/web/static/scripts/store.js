// The page's state. A scene and a photo's labels are immutable values: an edit replaces them.

export const EMPTY_SCENE = Object.freeze({ zones: [], ignored_areas: [] });

export const state = {
  settings: null, // the answer of GET page/settings
  view: "photos",
  photos: [],
  selectedPhoto: null,
  tool: "pan",
  layer: "points",
  scene: EMPTY_SCENE, // the scene file's tables; ground_plane may be incomplete
  savedScene: EMPTY_SCENE,
  draftPolygon: [], // the outline being drawn, in scene pixels
};

const listeners = [];
let isNotificationPending = false;

export const subscribe = (listener) => listeners.push(listener);

/** Apply `changes` to `target` (the state, or an object in it), then call the listeners once. */
export function updateState(changes = {}, target = state) {
  Object.assign(target, changes);
  if (isNotificationPending) return;
  isNotificationPending = true;
  queueMicrotask(() => {
    isNotificationPending = false;
    for (const listener of listeners) listener();
  });
}
