// An <img> on the stage whose content the server renders for one photo.

import { showError } from "./dom.js";
import { updateState } from "./store.js";

export class ImageLayer {
  #photo = null;
  #abortController = null;
  isLoading = false;

  /** `requestImage(photo, signal)` resolves to a Response. */
  constructor(element, requestImage) {
    this.element = element;
    this.requestImage = requestImage;
  }

  /** Show the image of `photo`, or nothing if it is null. */
  async showPhoto(photo) {
    if (photo === this.#photo) return;
    this.#photo = photo;
    this.#abortController?.abort();
    const { signal } = (this.#abortController = new AbortController());
    this.element.hidden = true;
    this.isLoading = photo !== null;
    URL.revokeObjectURL(this.element.src);
    if (!photo) return;
    try {
      const blob = await (await this.requestImage(photo, signal)).blob();
      signal.throwIfAborted();
      this.element.src = URL.createObjectURL(blob);
      await this.element.decode();
      signal.throwIfAborted();
      this.element.hidden = false;
    } catch (error) {
      if (signal.aborted) return;
      showError(`${photo.name} could not be displayed. ${error.message}`);
    }
    updateState({ isLoading: false }, this);
  }

  /** Stretch the image over the photo's rectangle on the stage, whatever its own resolution. */
  alignTo(viewport) {
    if (this.element.hidden) return;
    const [left, top] = viewport.mapToStage([0, 0]);
    const scaleX = (viewport.scale * viewport.photoSize[0]) / this.element.naturalWidth;
    const scaleY = (viewport.scale * viewport.photoSize[1]) / this.element.naturalHeight;
    this.element.style.transform = `matrix(${scaleX}, 0, 0, ${scaleY}, ${left}, ${top})`;
  }
}
