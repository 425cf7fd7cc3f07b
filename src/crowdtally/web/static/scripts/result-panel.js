// The selected photo's count, warnings and corrections.

import { getElement, renderNotices, setMessage, setText } from "./dom.js";
import { formatInterval, formatNumber, formatQuantity } from "./format.js";
import { includeLabels, groupPoints, replacePoints } from "./labels.js";
import { getMeasurement, getResult } from "./measurements.js";
import { isPending, retryFailedPhotos } from "./photos.js";
import { state, subscribe } from "./store.js";

function describeResult(photo, result) {
  const details = [`${result.width} × ${result.height} pixels`, `model: ${result.model.name}`];
  if (state.scene.ignored_areas.length > 0) {
    details.push(getMeasurement(photo)?.result ? "without ignored areas" : "ignored areas not applied");
  }
  return details.join(" · ");
}

function renderCorrections(photo) {
  const isRelevant = photo.labels && (state.tool === "points" || photo.labels.isIncluded);
  getElement("labels-panel").hidden = !isRelevant;
  if (!isRelevant) return;
  const { added, removed } = groupPoints(photo);
  const changes = `${formatNumber(added.length)} added, ${formatNumber(removed.length)} removed`;
  setText(getElement("correction-summary"), `${formatQuantity(photo.labels.points.length, "point")}: ${changes}`);
  getElement("include-labels").checked = photo.labels.isIncluded;
}

function renderResult() {
  const photo = state.selectedPhoto;
  if (!photo) return;
  const result = getResult(photo);
  const count = result ? formatNumber(result.count) : "";
  const subject = count === "1" && result.subject === "people" ? "person" : result?.subject;
  setText(getElement("photo-name"), photo.name);
  setText(getElement("count"), count);
  setText(getElement("subject"), subject ?? (isPending(photo) ? "Counting…" : "Not counted"));
  setText(getElement("interval"), result ? `90% interval: ${formatInterval(result.prediction_interval)}` : "");
  setText(getElement("result-details"), result ? describeResult(photo, result) : "");
  setMessage(getElement("photo-error"), photo.error);
  getElement("retry-count").hidden = photo.status !== "failed";
  renderNotices(getElement("warnings"), photo.result?.warnings ?? []);
  getElement("points-legend").hidden = !result || state.layer !== "points";
  getElement("heatmap-legend").hidden = !result || state.layer !== "heatmap";
  renderCorrections(photo);
}

export function initializeResultPanel() {
  getElement("retry-count").addEventListener("click", retryFailedPhotos);
  getElement("clear-points").addEventListener("click", () => replacePoints(state.selectedPhoto, []));
  getElement("include-labels").addEventListener("change", ({ target }) =>
    includeLabels(state.selectedPhoto, target.checked),
  );
  subscribe(renderResult);
}
