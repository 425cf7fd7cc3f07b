// The stage: the photo, its heat map and a canvas, redrawn at most once per animation frame.

import { postForm } from "./api.js";
import { getElement, setText } from "./dom.js";
import { drawPoints } from "./draw-points.js";
import { drawScene } from "./draw-scene.js";
import { ImageLayer } from "./image-layer.js";
import { listenToKeyboard, ZOOM_STEP } from "./keyboard.js";
import { isPending, postSnapshot } from "./photos.js";
import { listenToPointer } from "./pointer.js";
import { state, subscribe } from "./store.js";
import { cancelPolygon } from "./tools.js";
import { Viewport } from "./viewport.js";

const stage = getElement("stage");
const canvas = getElement("drawing-layer");
const viewport = new Viewport(scheduleDraw);
// The server decodes the preview, so it is upright by the same rule as the points, in any format that can be counted.
const photoLayer = new ImageLayer(getElement("photo-layer"), (photo, signal) =>
  postForm("page/preview", { image: photo.file }, signal),
);
const heatmapLayer = new ImageLayer(getElement("heatmap-layer"), (photo, signal) =>
  postSnapshot("page/heatmap", photo, {}, signal),
);
let displayedPhoto = null;
let isDrawScheduled = false;

function scheduleDraw() {
  if (!isDrawScheduled) requestAnimationFrame(drawStage);
  isDrawScheduled = true;
}

function drawStage() {
  isDrawScheduled = false;
  const [width, height] = viewport.stageSize.map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  context.reset();
  if (!displayedPhoto) return;
  context.scale(devicePixelRatio, devicePixelRatio);
  photoLayer.alignTo(viewport);
  heatmapLayer.alignTo(viewport);
  if (state.layer === "points") drawPoints(context, viewport, displayedPhoto);
  drawScene(context, viewport);
}

function describeStage(photo) {
  if (photo && isPending(photo)) return "Counting…";
  if (photo?.status === "failed") return "This file could not be counted.";
  return photoLayer.isLoading ? "Loading the photo…" : "";
}

function renderStage() {
  const photo = state.selectedPhoto?.result ? state.selectedPhoto : null;
  if (photo && photo !== displayedPhoto) viewport.fitPhoto([photo.result.width, photo.result.height]);
  if (photo !== displayedPhoto) cancelPolygon();
  displayedPhoto = photo;
  photoLayer.showPhoto(photo);
  heatmapLayer.showPhoto(state.layer === "heatmap" ? photo : null);
  stage.dataset.tool = state.tool;
  setText(getElement("stage-message"), describeStage(state.selectedPhoto));
  scheduleDraw();
}

export function initializeStage() {
  new ResizeObserver(([{ contentRect }]) => {
    if (contentRect.width > 0) viewport.resizeStage([contentRect.width, contentRect.height]);
  }).observe(stage);
  listenToPointer(stage, viewport);
  listenToKeyboard(stage, viewport);
  getElement("zoom-in").addEventListener("click", () => viewport.zoomBy(ZOOM_STEP));
  getElement("zoom-out").addEventListener("click", () => viewport.zoomBy(1 / ZOOM_STEP));
  getElement("zoom-fit").addEventListener("click", () => viewport.fitPhoto());
  subscribe(renderStage);
}
