// The list of photos in the sidebar.

import { getElement, listenToRows, renderRows, setText } from "./dom.js";
import { formatNumber, formatQuantity } from "./format.js";
import { getResult } from "./measurements.js";
import { isPending, removePhoto } from "./photos.js";
import { state, subscribe, updateState } from "./store.js";

const list = getElement("photo-list");

function describeStatus(photo) {
  if (photo.status !== "counted") return photo.status;
  const { count, warnings } = getResult(photo);
  return [photo.labels.isIncluded && "in labels", warnings.length > 0 && "warning", formatNumber(count)]
    .filter(Boolean)
    .join(" · ");
}

function renderPhotoRow(row, photo) {
  const [selectButton, removeButton] = row.children;
  const [name, status] = selectButton.children;
  setText(name, photo.name);
  setText(status, describeStatus(photo));
  status.classList.toggle("failed", photo.status === "failed");
  selectButton.ariaCurrent = String(photo === state.selectedPhoto);
  removeButton.ariaLabel = `Remove ${photo.name}`;
}

function renderPhotoList() {
  const pendingCount = state.photos.filter(isPending).length;
  const failedCount = state.photos.filter(({ status }) => status === "failed").length;
  const progress = [
    formatQuantity(state.photos.length, "file"),
    pendingCount > 0 && `${formatNumber(pendingCount)} to count`,
    failedCount > 0 && `${formatNumber(failedCount)} failed`,
  ];
  setText(getElement("photo-progress"), progress.filter(Boolean).join(" · "));
  renderRows(list, "photo-template", state.photos, renderPhotoRow);
}

export function initializePhotoList() {
  listenToRows(list, "click", "[data-action=select]", (index) => updateState({ selectedPhoto: state.photos[index] }));
  listenToRows(list, "click", "[data-action=remove]", (index) => removePhoto(state.photos[index]));
  subscribe(renderPhotoList);
}
