// The live view: polls the cameras while it is visible.

import { getJson, sendRequest, waitSeconds } from "./api.js";
import { METRIC_LABELS, renderCurve } from "./curve.js";
import { getElement, renderNotices, renderRows, setMessage, setText } from "./dom.js";
import { formatRecordTime } from "./format.js";
import { state } from "./store.js";

const POLL_INTERVAL_SECONDS = 1;
const REQUEST_TIMEOUT_MS = 10_000;
const DISPLAYED_EVENT_COUNT = 6;
const STATUS_LABELS = {
  starting: "Connecting",
  ok: "Live",
  lost: "No signal",
  frozen: "Picture frozen",
  blank: "Picture blank",
  blurred: "Picture blurred",
  hazy: "Smoke, fog or glare",
  overexposed: "Glare",
  obstructed: "View obstructed",
  moved: "Camera moved",
  reshaped: "Frame shape changed",
  ended: "Recording ended",
  failed: "Failed",
};

const buildRequestOptions = () => ({ signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
const describeAlert = ({ zone, metric, threshold }) =>
  `Alert: ${zone ?? "whole frame"}: ${METRIC_LABELS[metric]} reached ${threshold}`;

async function updateFrame(image, camera, index) {
  const timestamp = String(camera.frame_timestamp);
  if (camera.frame_timestamp === null || image.dataset.timestamp === timestamp) return;
  const blob = await (await sendRequest(`cameras/${index}/frame`, buildRequestOptions())).blob();
  URL.revokeObjectURL(image.src);
  Object.assign(image, { src: URL.createObjectURL(blob), alt: `The latest frame of ${camera.name}`, hidden: false });
  image.dataset.timestamp = timestamp;
}

function renderCamera(article, camera) {
  const { record, status } = camera;
  const getPart = (selector) => article.querySelector(selector);
  const isRecording = status === "ok" && !record.time_utc;
  setText(getPart("h2"), camera.name);
  setText(getPart(".badge"), isRecording ? "Recording" : STATUS_LABELS[status]);
  article.classList.toggle("unavailable", !["starting", "ok", "ended"].includes(status));
  const frameTime = camera.frame_timestamp === null ? "" : formatRecordTime(record, camera.frame_timestamp);
  setText(getPart(".frame-time"), frameTime && `Latest frame: ${frameTime}`);
  renderNotices(
    getPart(".alerts"),
    [camera.error, ...(record?.active_alerts ?? []).map(describeAlert)].filter(Boolean),
  );
  renderNotices(getPart(".warnings"), record?.warnings ?? []);
  const events = camera.events.slice(-DISPLAYED_EVENT_COUNT).reverse();
  renderRows(getPart(".events"), "event-template", events, (row, event) =>
    setText(row, `${formatRecordTime(event)} · ${event.description}`),
  );
  renderRows(getPart(".curves"), "curve-template", camera.curves, (figure, curve) =>
    renderCurve(figure, curve, camera),
  );
}

async function refreshCameras() {
  const list = getElement("camera-list");
  try {
    const cameras = await getJson("cameras", buildRequestOptions());
    renderRows(list, "camera-template", cameras, renderCamera);
    await Promise.all(
      cameras.map((camera, index) => updateFrame(list.children[index].querySelector("img"), camera, index)),
    );
    setMessage(getElement("live-error"), "");
  } catch (error) {
    setMessage(getElement("live-error"), `These figures are out of date. ${error.message}`);
  }
}

export async function initializeLiveView() {
  while (true) {
    if (state.view === "live") await refreshCameras();
    await waitSeconds(POLL_INTERVAL_SECONDS);
  }
}
