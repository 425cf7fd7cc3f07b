// Files that go out. The server's library calls produce their content.

import { postForm, postJson } from "./api.js";
import { bindAction, getElement, setMessage } from "./dom.js";
import { formatQuantity } from "./format.js";
import { getMeasurement, getResult, retryMeasurements } from "./measurements.js";
import { hasRefusedText } from "./number-fields.js";
import { hasUnsavedLabels, isPending } from "./photos.js";
import { hasAnswers, serializeReview } from "./review.js";
import { formatScene, isGroundComplete, isSceneEmpty } from "./scene.js";
import { state, subscribe } from "./store.js";

const OBJECT_URL_LIFETIME_MS = 60_000;

const listLabelledPhotos = () => state.photos.filter(({ labels }) => labels?.isIncluded);

function saveBlob(blob, fileName) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: fileName });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), OBJECT_URL_LIFETIME_MS);
}

/** Post the photo with `fields`, and save the answer under the photo's name with `suffix`. */
async function downloadRendering(path, { file }, fields, suffix) {
  const response = await postForm(path, { image: file, blur_heads: getElement("blur-heads").checked, ...fields });
  saveBlob(await response.blob(), `${file.name.replace(/\.[^.]*$/, "")}-${suffix}`);
}

const buildOverlayFields = async () => ({
  style: state.layer === "heatmap" ? "heatmap" : "points",
  scene: await formatScene(state.scene),
});

async function downloadOverlay() {
  await downloadRendering("overlay", state.selectedPhoto, await buildOverlayFields(), "overlay.jpg");
}

/** The statement is of the verified count if the photo has one, and otherwise of the model's. */
export async function downloadStatement(photo) {
  if (photo.review?.estimate?.figure) {
    const review = new Blob([JSON.stringify(serializeReview(photo.review))]);
    await downloadRendering("page/verified-statement", photo, { review }, "verified-statement.html");
  } else {
    await downloadRendering("page/statement", photo, await buildOverlayFields(), "statement.html");
  }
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
  getElement("download-overlay").disabled = getElement("download-statement").disabled = !state.selectedPhoto?.result;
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
  bindAction("download-statement", () => downloadStatement(state.selectedPhoto));
  bindAction("download-counts", downloadCounts);
  bindAction("download-labels", downloadLabels);
  bindAction("save-scene", downloadScene);
  addEventListener("beforeunload", (event) => {
    const hasUnsavedScene = !isSceneEmpty(state.scene) && state.scene !== state.savedScene;
    const hasUnsavedReview = state.photos.some(({ review }) => review && !review.isSaved && hasAnswers(review));
    if (hasUnsavedScene || hasUnsavedReview || state.photos.some(hasUnsavedLabels)) event.preventDefault();
  });
  subscribe(renderDownloads);
}
