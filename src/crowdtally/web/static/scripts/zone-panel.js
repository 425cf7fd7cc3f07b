// The zones and ignored areas in the sidebar, with each zone's figures.

import { getElement, listenToRows, renderNotices, renderRows, setMessage, setText, setValue } from "./dom.js";
import { formatInterval, formatNumber } from "./format.js";
import { applyEdit } from "./history.js";
import { getMeasurement, isStale } from "./measurements.js";
import { readNumberField, renderNumberField } from "./number-fields.js";
import { editScene, findDensityAlert, isSceneEmpty, setDensityAlert } from "./scene.js";
import { EMPTY_SCENE, state, subscribe } from "./store.js";

const zoneList = getElement("zone-list");
const ignoredList = getElement("ignored-list");

function renderZoneRow(row, zone, figures) {
  const texts = {
    count: formatNumber(figures.count),
    interval: formatInterval(figures.prediction_interval),
    density: formatNumber(figures.people_per_m2, 2),
    peak: formatNumber(figures.peak_people_per_m2, 2),
    "peak-label": figures.peak_window_m2 ? `peak in ${Number(figures.peak_window_m2.toFixed(1))} m²` : "peak",
  };
  for (const element of row.querySelectorAll("[data-figure]")) setText(element, texts[element.dataset.figure]);
  const [nameInput, areaInput, alertInput] = row.querySelectorAll("input");
  setValue(nameInput, zone.name);
  renderNumberField(areaInput, zone.area_m2);
  renderNumberField(alertInput, findDensityAlert(zone)?.people_per_m2);
  areaInput.placeholder = figures.area_m2 ? formatNumber(figures.area_m2, 1) : "";
  row.querySelector("button").ariaLabel = `Remove ${zone.name}`;
  renderNotices(row.querySelector(".notices"), figures.warnings ?? []);
}

function renderIgnoredRow(row, area, index) {
  const name = `Ignored: ${area.name ?? `area ${index + 1}`}`;
  setText(row.querySelector(".name"), name);
  row.querySelector("button").ariaLabel = `Remove ${name}`;
}

function renderZonePanel() {
  const { scene, selectedPhoto } = state;
  const measurement = getMeasurement(selectedPhoto);
  const figuresByName = new Map(Object.entries(measurement?.result?.zones ?? {}));
  zoneList.ariaBusy = String(isStale(selectedPhoto));
  renderRows(zoneList, "zone-template", scene.zones, (row, zone) =>
    renderZoneRow(row, zone, figuresByName.get(zone.name) ?? {}),
  );
  renderRows(ignoredList, "ignored-template", scene.ignored_areas, renderIgnoredRow);
  setMessage(getElement("scene-error"), measurement?.error);
  getElement("scene-hint").hidden = scene.zones.length > 0;
  getElement("clear-scene").disabled = getElement("save-scene").disabled = isSceneEmpty(scene);
}

function changeZone(index, input) {
  editScene(({ zones }) => {
    if (input.name === "name") zones[index].name = input.value.trim();
    else if (input.name === "area_m2") zones[index].area_m2 = readNumberField(input);
    else setDensityAlert(zones[index], readNumberField(input));
  });
}

export function initializeZonePanel() {
  listenToRows(zoneList, "change", "input", changeZone);
  for (const [list, key] of [
    [zoneList, "zones"],
    [ignoredList, "ignored_areas"],
  ]) {
    listenToRows(list, "click", "[data-action=remove]", (index) => editScene((scene) => scene[key].splice(index, 1)));
  }
  getElement("clear-scene").addEventListener("click", () => applyEdit(state, "scene", EMPTY_SCENE));
  subscribe(renderZonePanel);
}
