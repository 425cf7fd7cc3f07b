// Keyboard input. The arrow keys move the photo under a crosshair at the stage's centre, which stands for the pointer.

import { redoEdit, undoEdit } from "./history.js";
import { applyTool, cancelPolygon, grabHandle } from "./tools.js";

export const ZOOM_STEP = 1.5;
const PAN_STEP = 6; // stage pixels
const FAST_PAN_STEP = 60;
const PAN_DIRECTIONS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

export function listenToKeyboard(stage, viewport) {
  let moveHandle = null;
  const releaseHandle = () => (moveHandle = null);
  const commands = {
    "+": () => viewport.zoomBy(ZOOM_STEP),
    "=": () => viewport.zoomBy(ZOOM_STEP),
    "-": () => viewport.zoomBy(1 / ZOOM_STEP),
    0: () => viewport.fitPhoto(),
    Enter: () => (moveHandle ? releaseHandle() : applyTool(viewport, viewport.stageCenter)),
    " ": () => (moveHandle = moveHandle ? null : grabHandle(viewport, viewport.stageCenter)),
    Escape: () => (moveHandle ? releaseHandle() : cancelPolygon()),
  };

  stage.addEventListener("blur", releaseHandle);
  stage.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const direction = PAN_DIRECTIONS[event.key];
    if (direction) {
      viewport.panBy(direction.map((sign) => sign * (event.shiftKey ? FAST_PAN_STEP : PAN_STEP)));
      moveHandle?.(viewport.stageCenter);
    } else if (event.key in commands) {
      commands[event.key]();
    } else {
      return;
    }
    event.preventDefault();
  });

  document.addEventListener("keydown", (event) => {
    const key = event.key?.toLowerCase();
    const isTyping = event.target.matches("input:not([type=radio], [type=checkbox])");
    if (isTyping || !(event.ctrlKey || event.metaKey) || (key !== "z" && key !== "y")) return;
    event.preventDefault();
    if (key === "y" || event.shiftKey) redoEdit();
    else undoEdit();
  });
}
