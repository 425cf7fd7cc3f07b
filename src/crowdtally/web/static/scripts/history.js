// Undo and redo of edits to the scene and to photos' labels.

import { state, updateState } from "./store.js";

const MAX_EDIT_COUNT = 500;
let undoStack = [];
let redoStack = [];

export const canUndo = () => undoStack.length > 0 || state.draftPolygon.length > 0;
export const canRedo = () => redoStack.length > 0;

/** Set `target[key]`. Consecutive edits with the same `mergeKey`, such as the steps of one drag, undo together. */
export function applyEdit(target, key, value, mergeKey) {
  if (!mergeKey || undoStack.at(-1)?.mergeKey !== mergeKey) {
    undoStack = [...undoStack.slice(1 - MAX_EDIT_COUNT), { target, key, value: target[key], mergeKey }];
  }
  redoStack = [];
  updateState({ [key]: value }, target);
}

function restoreEdit(sourceStack, destinationStack) {
  if (sourceStack.length === 0) return;
  const { target, key, value } = sourceStack.pop();
  destinationStack.push({ target, key, value: target[key] });
  updateState({ [key]: value }, target);
  if (target !== state) updateState({ selectedPhoto: target });
}

export function undoEdit() {
  if (state.draftPolygon.length > 0) updateState({ draftPolygon: state.draftPolygon.slice(0, -1) });
  else restoreEdit(undoStack, redoStack);
}

export const redoEdit = () => restoreEdit(redoStack, undoStack);

export function discardEdits(target) {
  undoStack = undoStack.filter((edit) => edit.target !== target);
  redoStack = redoStack.filter((edit) => edit.target !== target);
}
