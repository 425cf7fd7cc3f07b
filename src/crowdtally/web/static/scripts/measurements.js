// Keeps each photo's zone figures in step with the scene. One request is in flight, the selected photo's first.

import { postSnapshot } from "./photos.js";
import { formatScene, isSceneEmpty } from "./scene.js";
import { state, updateState } from "./store.js";

let runningRefresh = null;

export const isStale = (photo) =>
  photo?.status === "counted" && !isSceneEmpty(state.scene) && photo.measurement?.scene !== state.scene;

/** The photo's latest measurement, which lags behind the scene while `isStale`. */
export const getMeasurement = (photo) => (isSceneEmpty(state.scene) ? null : photo?.measurement);

export const getResult = (photo) => getMeasurement(photo)?.result ?? photo.result;

const findStalePhoto = () => [state.selectedPhoto, ...state.photos].find(isStale);

async function measureStalePhotos() {
  for (let photo = findStalePhoto(); photo; photo = findStalePhoto()) {
    const { scene } = state;
    const measurement = { scene };
    try {
      const response = await postSnapshot("page/measurement", photo, { scene: await formatScene(scene) });
      measurement.result = await response.json();
    } catch (error) {
      Object.assign(measurement, { error: error.message.replace(/^scene: /, ""), isTransient: !error.status });
    }
    updateState({ measurement }, photo);
  }
}

/** Start measuring if a photo is stale, and return the promise of the running refresh. */
export function refreshMeasurements() {
  if (!runningRefresh && findStalePhoto()) {
    runningRefresh = measureStalePhotos().finally(() => (runningRefresh = null));
  }
  return runningRefresh;
}

/** Like `refreshMeasurements`, but also repeat those that failed because the server was unreachable. */
export function retryMeasurements() {
  for (const photo of state.photos) if (photo.measurement?.isTransient) photo.measurement = null;
  return refreshMeasurements();
}
