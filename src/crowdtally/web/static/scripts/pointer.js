// Mouse, pen and touch input on the stage: click, drag, wheel and pinch.

import { measureDistance } from "./points.js";
import { applyTool, grabHandle } from "./tools.js";

const DRAG_THRESHOLD = 5; // stage pixels; a shorter movement is a click
const WHEEL_ZOOM_RATE = 0.002;
const WHEEL_LINE_HEIGHT = 33;

export function listenToPointer(stage, viewport) {
  const positionsById = new Map();
  let gesture = null;

  function readPosition(event) {
    const { left, top } = stage.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  stage.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    const position = readPosition(event);
    stage.setPointerCapture(event.pointerId);
    positionsById.set(event.pointerId, position);
    gesture = positionsById.size === 1 ? { isClick: true, moveHandle: grabHandle(viewport, position) } : {};
  });

  stage.addEventListener("pointermove", (event) => {
    const previous = positionsById.get(event.pointerId);
    if (!previous) return;
    const position = readPosition(event);
    if (gesture.isClick && measureDistance(position, previous) < DRAG_THRESHOLD) return;
    gesture.isClick = false;
    positionsById.set(event.pointerId, position);
    const otherPosition = [...positionsById.values()].find((candidate) => candidate !== position);
    if (gesture.moveHandle) {
      gesture.moveHandle(position);
      return;
    }
    viewport.panBy(position.map((value, axis) => (value - previous[axis]) / positionsById.size));
    if (otherPosition) {
      const [before, after] = [previous, position].map((point) => Math.max(1, measureDistance(point, otherPosition)));
      viewport.zoomBy(
        after / before,
        position.map((value, axis) => (value + otherPosition[axis]) / 2),
      );
    }
  });

  stage.addEventListener("pointerup", (event) => {
    const position = positionsById.get(event.pointerId);
    if (positionsById.delete(event.pointerId) && gesture.isClick) applyTool(viewport, position);
  });
  stage.addEventListener("pointercancel", (event) => positionsById.delete(event.pointerId));

  stage.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      const distance = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : WHEEL_LINE_HEIGHT);
      viewport.zoomBy(Math.exp(-distance * WHEEL_ZOOM_RATE), readPosition(event));
    },
    { passive: false },
  );
}
