// The list of photos, and the queue that counts them.

import { postForm } from "./api.js";
import { formatNumber } from "./format.js";
import { discardEdits } from "./history.js";
import { state, updateState } from "./store.js";

const MAX_CONCURRENT_COUNTS = 3; // leaves browser connections free for previews and measurements

export const isPending = (photo) => photo.status === "waiting" || photo.status === "counting";

/** `entries` are { file, name }; a name may be a path inside a dropped directory. */
export function addPhotos(entries) {
  const photos = entries.map(({ file, name }) => ({
    file,
    name,
    status: "waiting", // then "counting", then "counted" or "failed"
    error: null,
    result: null, // the JSON of `count --json`
    snapshot: null, // the server's serialised result, sent back to measure zones without counting again
    measurement: null, // { scene, result } or { scene, error }
    labels: null, // { points, isIncluded, modelResult }
    savedLabels: null,
    review: null, // the verified count: see review.js
  }));
  updateState({ photos: [...state.photos, ...photos], selectedPhoto: photos[0], view: "photos" });
  startCounts();
}

export const hasUnsavedLabels = (photo) => Boolean(photo.labels?.isIncluded) && photo.labels !== photo.savedLabels;

export function removePhoto(photo) {
  if (hasUnsavedLabels(photo) && !confirm(`Discard the corrections to ${photo.name}?`)) return;
  const index = state.photos.indexOf(photo);
  const photos = state.photos.toSpliced(index, 1);
  discardEdits(photo);
  updateState({ photos });
  if (photo === state.selectedPhoto) updateState({ selectedPhoto: photos[index] ?? photos.at(-1) ?? null });
}

export function retryFailedPhotos() {
  for (const photo of state.photos) {
    if (photo.status === "failed") updateState({ status: "waiting", error: null }, photo);
  }
  startCounts();
}

function startCounts() {
  const freeSlotCount = MAX_CONCURRENT_COUNTS - state.photos.filter(({ status }) => status === "counting").length;
  const waitingPhotos = state.photos.filter(({ status }) => status === "waiting");
  for (const photo of waitingPhotos.slice(0, freeSlotCount)) {
    updateState({ status: "counting" }, photo);
    analyzePhoto(photo)
      .catch((error) => updateState({ status: "failed", error: error.message }, photo))
      .then(startCounts);
  }
}

async function analyzePhoto(photo) {
  const maxBytes = state.settings.max_body_bytes;
  if (photo.file.size > maxBytes) {
    const [size, limit] = [photo.file.size, maxBytes].map((byteCount) => formatNumber(byteCount / 1e6, 1));
    throw new Error(`${photo.name} is ${size} MB; this server accepts up to ${limit} MB.`);
  }
  const { result, snapshot } = await (await postForm("page/analysis", { image: photo.file })).json();
  photo.labels ??= { points: result.points, isIncluded: false, modelResult: result };
  updateState({ status: "counted", result, snapshot: new Blob([snapshot]), measurement: null }, photo);
}

/** Post the photo's snapshot with `fields`. A restarted server refuses old snapshots, so the photo is counted again. */
export async function postSnapshot(path, photo, fields = {}, signal = undefined) {
  try {
    return await postForm(path, { snapshot: photo.snapshot, ...fields }, signal);
  } catch (error) {
    if (error.status !== 409) throw error;
    await analyzePhoto(photo);
    return postForm(path, { snapshot: photo.snapshot, ...fields }, signal);
  }
}
