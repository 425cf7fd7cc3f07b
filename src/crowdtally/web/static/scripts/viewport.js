// The mapping between photo pixels and stage (CSS) pixels.

import { clampValue } from "./points.js";

const MAX_SCALE = 24;
const MIN_FIT_FRACTION = 0.5;

export class Viewport {
  photoSize = [1, 1];
  stageSize = [1, 1];
  center = [0, 0]; // the photo position at the centre of the stage
  scale = 1;
  isFitted = true;

  constructor(onChange) {
    this.onChange = onChange;
  }

  get fitScale() {
    return Math.min(this.stageSize[0] / this.photoSize[0], this.stageSize[1] / this.photoSize[1]);
  }

  get stageCenter() {
    return this.stageSize.map((size) => size / 2);
  }

  mapToStage(position) {
    return position.map((value, axis) => (value - this.center[axis]) * this.scale + this.stageSize[axis] / 2);
  }

  mapToPhoto(position) {
    return position.map((value, axis) => (value - this.stageSize[axis] / 2) / this.scale + this.center[axis]);
  }

  clampToPhoto(position) {
    return position.map((value, axis) => clampValue(value, 0, this.photoSize[axis]));
  }

  fitPhoto(photoSize = this.photoSize) {
    this.photoSize = photoSize;
    this.scale = this.fitScale;
    this.center = photoSize.map((size) => size / 2);
    this.isFitted = true;
    this.onChange();
  }

  resizeStage(stageSize) {
    this.stageSize = stageSize;
    if (this.isFitted) this.fitPhoto();
    else this.onChange();
  }

  /** Move the photo by `offset` stage pixels. Any photo pixel can reach the centre, where the keyboard clicks. */
  panBy(offset) {
    this.center = this.clampToPhoto(this.center.map((value, axis) => value - offset[axis] / this.scale));
    this.isFitted = false;
    this.onChange();
  }

  /** Multiply the scale by `factor`, keeping the photo position under the stage position `anchor` in place. */
  zoomBy(factor, anchor = this.stageCenter) {
    const anchoredPosition = this.mapToPhoto(anchor);
    this.scale = clampValue(this.scale * factor, this.fitScale * MIN_FIT_FRACTION, Math.max(MAX_SCALE, this.fitScale));
    this.panBy(this.mapToStage(anchoredPosition).map((value, axis) => anchor[axis] - value));
  }
}
