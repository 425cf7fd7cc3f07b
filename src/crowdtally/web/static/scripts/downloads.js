// Files that go out. The server's library calls produce their content.

import { postForm, postJson } from "./api.js";
import { bindAction, getElement, setMessage } from "./dom.js";
import { formatQuantity } from "./format.js";
import { getMeasurement, getResult, retryMeasurements } from "./measurements.js";
import { hasRefusedText } from "./number-fields.js";
import { hasUnsavedLabels, isPending } from "./photos.js";
import { formatScene, isGroundComplete, isSceneEmpty } from "./scene.js";
import { state, subscribe } from "./store.js";

const OBJECT_URL_LIFETIME_MS = 60_000;

const listLabelledPhotos = () => state.photos.filter(({ labels }) => labels?.isIncluded);

function saveBlob(blob, fileName) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: fileName });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), OBJECT_URL_LIFETIME_MS);
}

async function downloadOverlay() {
  const { file } = state.selectedPhoto;
  const response = await postForm("overlay", {
    image: file,
    style: state.layer === "heatmap" ? "heatmap" : "points",
    blur_heads: getElement("blur-heads").checked,
    scene: await formatScene(state.scene),
  });
  saveBlob(await response.blob(), `${file.name.replace(/\.[^.]*$/, "")}-overlay.jpg`);
}

function buildRecord(photo) {
  const error = photo.error ?? getMeasurement(photo)?.error;
  const record = error ? { error } : { ...getResult(photo), points: undefined, point_scores: undefined };
  return { ...record, image_path: photo.name };
}

async function downloadCounts() {
  await retryMeasurements();
  const records = state.photos.filter((photo) => !isPending(photo)).map(buildRecord);
  saveBlob(await (await postJson("page/counts", { records })).blob(), "counts.csv");
}

async function downloadLabels() {
  const entries = listLabelledPhotos().map((photo) => [photo, photo.labels]);
  const images = entries.map(([{ name, result }, { points }]) => ({
    name,
    size: [result.width, result.height],
    points,
  }));
  saveBlob(await (await postJson("page/labels", { images })).blob(), "labels.csv");
  for (const [photo, labels] of entries) photo.savedLabels = labels;
}

async function downloadScene() {
  const { scene } = state;
  if (scene.ground_plane && !isGroundComplete(scene) && !hasRefusedText(scene)) {
    throw new Error(
      "The scene was not saved: give four or more ground control points their positions, or remove them.",
    );
  }
  saveBlob(await formatScene(scene), "scene.toml");
  state.savedScene = scene;
}

function renderDownloads() {
  const labelledCount = listLabelledPhotos().length;
  getElement("download-overlay").disabled = !state.selectedPhoto?.result;
  getElement("download-counts").disabled = state.photos.some(isPending);
  getElement("download-labels").disabled = labelledCount === 0;
  const summary =
    labelledCount === 0
      ? ""
      : `Labels: ${formatQuantity(labelledCount, "photo")}. Save the file beside the photos for crowdtally finetune. ` +
        "The overlay and the counts show the model's result, without corrections.";
  setMessage(getElement("labels-summary"), summary);
}

export function initializeDownloads() {
  bindAction("download-overlay", downloadOverlay);
  bindAction("download-counts", downloadCounts);
  bindAction("download-labels", downloadLabels);
  bindAction("save-scene", downloadScene);
  addEventListener("beforeunload", (event) => {
    const hasUnsavedScene = !isSceneEmpty(state.scene) && state.scene !== state.savedScene;
    if (hasUnsavedScene || state.photos.some(hasUnsavedLabels)) event.preventDefault();
  });
  subscribe(renderDownloads);
}
