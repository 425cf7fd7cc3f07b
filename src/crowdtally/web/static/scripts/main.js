// The entry point: loads the server's settings and connects the page's parts.

import { getJson } from "./api.js";
import { checkRadio, getElement, listenToRadios, setText, showError } from "./dom.js";
import { initializeDownloads } from "./downloads.js";
import { initializeFileInput } from "./file-input.js";
import { formatNumber } from "./format.js";
import { initializeGroundPanel } from "./ground-panel.js";
import { initializeLiveView } from "./live-view.js";
import { refreshMeasurements } from "./measurements.js";
import { initializePhotoList } from "./photo-list.js";
import { initializeResultPanel } from "./result-panel.js";
import { initializeReview } from "./review-dialog.js";
import { initializeStage } from "./stage.js";
import { state, subscribe, updateState } from "./store.js";
import { readTokenFromUrl } from "./token.js";
import { initializeToolbar } from "./toolbar.js";
import { initializeZonePanel } from "./zone-panel.js";

function renderView() {
  const showsWorkspace = state.view === "photos" && state.photos.length > 0;
  checkRadio("view", state.view);
  getElement("welcome").hidden = state.view !== "photos" || showsWorkspace;
  getElement("workspace").hidden = getElement("add-photos").hidden = !showsWorkspace;
  getElement("live").hidden = state.view !== "live";
}

async function initializePage() {
  getElement("dismiss-toast").addEventListener("click", () => showError(""));
  readTokenFromUrl();
  const settings = await getJson("page/settings");
  updateState({ settings, view: settings.has_cameras ? "live" : "photos" });
  const [megabytes, megapixels] = [settings.max_body_bytes, settings.max_pixels].map((limit) =>
    formatNumber(limit / 1e6),
  );
  setText(getElement("limits"), `Up to ${megabytes} MB and ${megapixels} megapixels each.`);
  getElement("views").hidden = !settings.has_cameras;
  listenToRadios("view", (view) => updateState({ view }));
  subscribe(renderView);
  subscribe(refreshMeasurements);
  initializeFileInput();
  initializeToolbar();
  initializeStage();
  initializeResultPanel();
  initializePhotoList();
  initializeZonePanel();
  initializeGroundPanel();
  initializeReview();
  initializeDownloads();
  if (settings.has_cameras) initializeLiveView();
}

initializePage().catch((error) => showError(error.message));
