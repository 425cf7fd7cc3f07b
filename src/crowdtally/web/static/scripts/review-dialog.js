// The review, in a dialog that covers the page, so that the model's points and count stay hidden.

import { postForm } from "./api.js";
import { bindAction, getElement, renderNotices, setMessage, setText } from "./dom.js";
import { downloadStatement } from "./downloads.js";
import { formatNumber } from "./format.js";
import { ReviewStage } from "./review-stage.js";
import {
  ADDED_PATCH_COUNT,
  addPatches,
  answerPatch,
  hasAnswers,
  loadReview,
  showPatch,
  undoReviewEdit,
} from "./review.js";
import { state, subscribe, updateState } from "./store.js";

const OTHER_SCENE_WARNING =
  "This review was begun with other zones or ignored areas. Start again to use the present ones.";
const STORAGE_WARNING = "This browser could not store the review, so a reload would lose it.";
const STATUS_LABELS = { open: "", counted: ", counted", uncountable: ", cannot be counted" };

let stage = null;
let photo = null; // the one under review, while the dialog is open

const getAnswer = ({ answers, index }) => answers[index]; // undefined once every listed patch is answered

function renderPanel() {
  const { result, review } = state.selectedPhoto ?? {};
  const { figure, interval } = review?.estimate ?? {};
  getElement("verification-panel").hidden = !result;
  setText(getElement("open-review"), review && hasAnswers(review) ? "Resume" : "Verify");
  const summary = figure && `${figure} (${interval}) in ${review.check.scope}`;
  setText(getElement("verification-summary"), summary ?? "Count a few patches by hand, for a figure you can publish.");
}

function renderEstimate(review) {
  const { figure, interval, message, warnings = [] } = review.estimate ?? {};
  const patchCount = review.answers.filter(({ status }) => status === "counted").length;
  const progress = `${formatNumber(patchCount)} of its ${formatNumber(review.check.total_patch_count)}`;
  setMessage(getElement("review-figure"), figure);
  setText(getElement("review-interval"), interval ?? message ?? "");
  setText(getElement("review-scope"), `For ${review.check.scope}, from ${progress} patches.`);
  const notices = [...warnings, review.hasOtherScene && OTHER_SCENE_WARNING, !review.isSaved && STORAGE_WARNING];
  renderNotices(getElement("review-warnings"), notices.filter(Boolean));
  getElement("review-statement").disabled = !figure;
}

function renderDialog() {
  if (!photo) return;
  const { review } = photo;
  const answer = getAnswer(review);
  const remainingCount = review.patches.length - review.answers.length;
  const position = `Patch ${review.index + 1} of ${review.answers.length}`;
  setText(getElement("review-heading"), answer ? position + STATUS_LABELS[answer.status] : "All patches are answered");
  for (const id of ["patch-frame", "patch-controls", "patch-zoom"]) getElement(id).hidden = !answer;
  getElement("previous-patch").disabled = review.index === 0;
  getElement("next-patch").disabled = !answer || answer.status === "open";
  getElement("undo-review").disabled = review.history.length === 0;
  getElement("add-patches").hidden = Boolean(answer) || remainingCount === 0;
  setText(getElement("add-patches"), `Add ${Math.min(ADDED_PATCH_COUNT, remainingCount)} more`);
  getElement("review-blur-heads").checked = getElement("blur-heads").checked;
  renderEstimate(review);
  if (!answer) return;
  setText(getElement("finish-patch"), answer.marks.length > 0 ? `Done: ${answer.marks.length} marked` : "None here");
  stage.showPatch(review);
}

async function openDialog() {
  const { selectedPhoto } = state;
  const [preview] = await Promise.all([
    postForm("page/preview", { image: selectedPhoto.file }),
    loadReview(selectedPhoto),
  ]);
  await stage.setPhoto(await preview.blob(), selectedPhoto.review.check.images[0].size);
  photo = selectedPhoto;
  showReviewError("");
  renderDialog();
  getElement("review-dialog").showModal();
}

async function restartReview() {
  if (hasAnswers(photo.review) && !confirm("Discard your counts of this photo?")) return;
  await loadReview(photo, { isRestart: true });
}

const showReviewError = (message) => setMessage(getElement("review-error"), message);

const COMMANDS = {
  "finish-patch": (review) => answerPatch(review, "counted"),
  "skip-patch": (review) => answerPatch(review, "uncountable"),
  "previous-patch": (review) => showPatch(review, review.index - 1),
  "next-patch": (review) => showPatch(review, review.index + 1),
  "undo-review": undoReviewEdit,
  "add-patches": addPatches,
};
const ANSWER_BUTTON_IDS = ["finish-patch", "skip-patch"]; // a double click must not answer the next patch unseen
const BUTTON_IDS_BY_KEY = { d: "finish-patch", x: "skip-patch", backspace: "undo-review", z: "patch-zoom" };

/** Call after a command, since the button that had the focus may now be hidden or disabled. */
function focusPatch() {
  renderDialog();
  getElement(getAnswer(photo.review) ? "patch-frame" : "review-heading").focus();
}

function handleKey(event) {
  event.stopPropagation(); // Ctrl+Z must not also undo an edit of the page behind
  const key = event.key.toLowerCase();
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  const button = getElement(hasModifier ? key === "z" && !event.shiftKey && "undo-review" : BUTTON_IDS_BY_KEY[key]);
  if (!button?.checkVisibility()) return;
  event.preventDefault();
  if (!event.repeat) button.click();
}

export function initializeReview() {
  const dialog = getElement("review-dialog");
  stage = new ReviewStage();
  for (const [id, command] of Object.entries(COMMANDS)) {
    getElement(id).addEventListener("click", ({ detail }) => {
      if (detail < 2 || !ANSWER_BUTTON_IDS.includes(id)) command(photo.review);
      focusPatch();
    });
  }
  bindAction("open-review", openDialog);
  bindAction("restart-review", restartReview, showReviewError);
  bindAction("review-statement", () => downloadStatement(photo), showReviewError);
  getElement("review-blur-heads").addEventListener("change", ({ target }) => {
    getElement("blur-heads").checked = target.checked;
  });
  getElement("close-review").addEventListener("click", () => dialog.close());
  dialog.addEventListener("close", () => {
    if (!dialog.open) photo = null;
    updateState();
  });
  dialog.addEventListener("keydown", handleKey);
  subscribe(renderPanel);
  subscribe(renderDialog);
}
