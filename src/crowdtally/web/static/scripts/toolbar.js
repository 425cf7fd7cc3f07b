// The controls around the stage.

import { checkRadio, getElement, listenToRadios, setText } from "./dom.js";
import { canRedo, canUndo, redoEdit, undoEdit } from "./history.js";
import { state, subscribe, updateState } from "./store.js";
import { cancelPolygon, finishPolygon, MIN_VERTEX_COUNT, TOOL_HINTS } from "./tools.js";

function renderToolbar() {
  const isOnGround = state.tool === "zones" && state.scene.ground_plane;
  checkRadio("tool", state.tool);
  checkRadio("layer", state.layer);
  getElement("undo").disabled = !canUndo();
  getElement("redo").disabled = !canRedo();
  getElement("draft-controls").hidden = state.draftPolygon.length === 0;
  getElement("finish-polygon").disabled = state.draftPolygon.length < MIN_VERTEX_COUNT;
  setText(
    getElement("tool-hint"),
    TOOL_HINTS[state.tool] + (isOnGround ? " Outline where people stand, not their heads." : ""),
  );
}

export function initializeToolbar() {
  // Points are corrected only while they are visible.
  listenToRadios("tool", (tool) =>
    updateState({ tool, draftPolygon: [], layer: tool === "points" ? tool : state.layer }),
  );
  listenToRadios("layer", (layer) => updateState({ layer, tool: state.tool === "points" ? "pan" : state.tool }));
  getElement("undo").addEventListener("click", undoEdit);
  getElement("redo").addEventListener("click", redoEdit);
  getElement("finish-polygon").addEventListener("click", finishPolygon);
  getElement("cancel-polygon").addEventListener("click", cancelPolygon);
  subscribe(renderToolbar);
}
