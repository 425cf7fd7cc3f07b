// One enlarged patch, as an SVG in photo pixels. A click, a tap or Enter marks a head, or removes its mark.

import { getElement, setText } from "./dom.js";
import { setMarks } from "./review.js";

const MARK_RADIUS_SHARE = 1 / 90; // of the view's longer side
const CURSOR_STEP_SHARE = 1 / 100;
const FAST_STEP_FACTOR = 6;
const MAX_ZOOM = 8;
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const formatRings = (rings) => rings.map((ring) => `M${ring.join("L")}Z`).join("");

const formatDisc = ([x, y], radius) =>
  `M${x - radius},${y}a${radius},${radius} 0 1 0 ${2 * radius},0a${radius},${radius} 0 1 0 ${-2 * radius},0`;

function setAttributes(id, attributes) {
  for (const [name, value] of Object.entries(attributes)) getElement(id).setAttribute(name, value);
}

export class ReviewStage {
  #svg = getElement("patch-view");
  #review = null;
  #patch = null;
  #cursor = [0, 0];
  #zoom = 1;

  constructor() {
    this.#svg.addEventListener("click", ({ clientX, clientY }) => {
      const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(this.#svg.getScreenCTM().inverse());
      this.#cursor = [x, y];
      this.#toggleMark(this.#cursor);
    });
    getElement("patch-frame").addEventListener("keydown", (event) => this.#handleKey(event));
    getElement("patch-zoom").addEventListener("click", () => this.cycleZoom());
  }

  get #viewSide() {
    const [left, top, right, bottom] = this.#patch.view_box;
    return Math.max(right - left, bottom - top);
  }

  get #markRadius() {
    return (MARK_RADIUS_SHARE * this.#viewSide) / this.#zoom;
  }

  /** Show `blob`, an image of any resolution, as the photo of `size`. */
  async setPhoto(blob, [width, height]) {
    URL.revokeObjectURL(getElement("patch-photo").getAttribute("href"));
    setAttributes("patch-photo", { href: URL.createObjectURL(blob), width, height });
    await getElement("patch-photo").decode();
  }

  showPatch(review) {
    const patch = review.patches[review.index];
    this.#review = review;
    if (patch !== this.#patch) {
      const [left, top, right, bottom] = patch.view_box;
      [this.#patch, this.#zoom, this.#cursor] = [patch, 1, [(left + right) / 2, (top + bottom) / 2]];
      const [width, height] = review.check.images[0].size;
      setAttributes("patch-view", { viewBox: `${left} ${top} ${right - left} ${bottom - top}` });
      setAttributes("patch-outline", { d: formatRings(patch.rings) });
      setAttributes("patch-shade", { d: `M0,0H${width}V${height}H0Z${formatRings(patch.rings)}` });
      setText(getElement("patch-message"), "");
    }
    this.#draw();
  }

  cycleZoom() {
    this.#zoom = this.#zoom < MAX_ZOOM ? 2 * this.#zoom : 1;
    this.#draw();
    getElement("patch-cursor").scrollIntoView({ block: "center", inline: "center" });
  }

  #draw() {
    const { marks } = this.#review.answers[this.#review.index];
    const [[x, y], arm] = [this.#cursor, 3 * this.#markRadius];
    this.#svg.style.setProperty("--zoom", this.#zoom);
    setAttributes("patch-marks", { d: marks.map((mark) => formatDisc(mark, this.#markRadius)).join("") });
    setAttributes("patch-cursor", { d: `M${x - arm},${y}h${2 * arm}M${x},${y - arm}v${2 * arm}` });
    setText(getElement("patch-zoom"), `Zoom ${this.#zoom}×`);
  }

  #toggleMark([x, y]) {
    const { marks } = this.#review.answers[this.#review.index];
    const index = marks.findLastIndex((mark) => Math.hypot(mark[0] - x, mark[1] - y) <= this.#markRadius);
    const isInside = getElement("patch-outline").isPointInFill(Object.assign(this.#svg.createSVGPoint(), { x, y }));
    setText(getElement("patch-message"), index < 0 && !isInside ? "That spot is outside the outline." : "");
    if (index >= 0) setMarks(this.#review, marks.toSpliced(index, 1));
    else if (isInside) setMarks(this.#review, [...marks, [x, y].map((value) => Math.round(value * 100) / 100)]);
  }

  #moveCursor(direction, stepFactor) {
    const box = this.#patch.view_box;
    const step = (stepFactor * CURSOR_STEP_SHARE * this.#viewSide) / this.#zoom;
    this.#cursor = this.#cursor.map((value, axis) =>
      Math.min(Math.max(value + direction[axis] * step, box[axis]), box[axis + 2]),
    );
    this.#draw();
    getElement("patch-cursor").scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  #handleKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in DIRECTIONS) {
      this.#moveCursor(DIRECTIONS[event.key], event.shiftKey ? FAST_STEP_FACTOR : 1);
    } else if (event.key === "Enter" || event.key === " ") {
      if (!event.repeat) this.#toggleMark(this.#cursor);
    } else {
      return;
    }
    event.preventDefault();
  }
}
