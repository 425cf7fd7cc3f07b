// The ground control points in the sidebar.

import { getElement, listenToRows, renderNotices, renderRows, setText } from "./dom.js";
import { formatNumber, formatQuantity } from "./format.js";
import { getMeasurement } from "./measurements.js";
import { readNumberField, renderNumberField } from "./number-fields.js";
import { editScene, isGroundComplete, MIN_CONTROL_POINT_COUNT, removeControlPoint } from "./scene.js";
import { state, subscribe } from "./store.js";

const list = getElement("ground-list");
const heightInput = getElement("camera-height");

function describeCalibration(scene) {
  const missingCount = MIN_CONTROL_POINT_COUNT - scene.ground_plane.image_points.length;
  if (missingCount > 0) return `Add ${formatQuantity(missingCount, "more point")} with the Ground tool.`;
  if (!isGroundComplete(scene)) return "Type each point's position in metres, from any origin.";
  const calibration = getMeasurement(state.selectedPhoto)?.result?.ground_plane;
  if (!calibration) return "";
  const [height, error] = [calibration.camera_height_m, calibration.reprojection_error_px].map((value) =>
    formatNumber(value, 1),
  );
  return `Camera ${height} m above the ground; reprojection error ${error} pixels.`;
}

/** A measurement lists every warning; the photo's and the zones' are shown in their own panels. */
function listCalibrationWarnings(photo) {
  const warnings = getMeasurement(photo)?.result?.warnings ?? [];
  return warnings.filter((warning) => !photo.result.warnings.includes(warning) && !/^zone ['"]/.test(warning));
}

function renderPointRow(row, worldPoint, index) {
  setText(row.querySelector(".marker"), String(index + 1));
  row.querySelectorAll("input").forEach((input, axis) => {
    input.ariaLabel = `Point ${index + 1}, ${input.name} in metres`;
    renderNumberField(input, worldPoint[axis]);
  });
  row.querySelector("button").ariaLabel = `Remove point ${index + 1}`;
}

function renderGroundPanel() {
  const plane = state.scene.ground_plane;
  getElement("ground-panel").hidden = !plane;
  if (!plane) return;
  renderRows(list, "ground-template", plane.world_points_m, renderPointRow);
  renderNumberField(heightInput, plane.camera_height_m);
  setText(getElement("ground-status"), describeCalibration(state.scene));
  renderNotices(getElement("ground-warnings"), listCalibrationWarnings(state.selectedPhoto));
}

export function initializeGroundPanel() {
  listenToRows(list, "change", "input", (index, input) =>
    editScene(
      ({ ground_plane: plane }) => (plane.world_points_m[index][input.name === "x" ? 0 : 1] = readNumberField(input)),
    ),
  );
  listenToRows(list, "click", "[data-action=remove]", removeControlPoint);
  heightInput.addEventListener("change", () =>
    editScene(({ ground_plane: plane }) => (plane.camera_height_m = readNumberField(heightInput))),
  );
  subscribe(renderGroundPanel);
}
