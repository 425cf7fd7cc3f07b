// A photo's review: its check, and the reviewer's answers. It is kept in localStorage, under the photo's hash.

import { postJson } from "./api.js";
import { postSnapshot } from "./photos.js";
import { formatScene } from "./scene.js";
import { state, updateState } from "./store.js";

export const ADDED_PATCH_COUNT = 10;
const STORAGE_PREFIX = "crowdtally-review:1:";
const OPEN_ANSWER = Object.freeze({ status: "open", marks: [] }); // or "counted", or "uncountable"

const getStorageKey = (check) => STORAGE_PREFIX + check.images[0].sha256;

const createOpenAnswers = (count) => Array(count).fill(OPEN_ANSWER);

export const hasAnswers = ({ answers }) => answers.some(({ status, marks }) => status !== "open" || marks.length > 0);

export const serializeReview = ({ check, answers }) => ({ check, answers });

function readStoredReview(check) {
  try {
    return JSON.parse(localStorage.getItem(getStorageKey(check)));
  } catch {
    return null; // storage is disabled, which saveReview reports
  }
}

function saveReview(review) {
  const { check, patches, answers, index } = review;
  try {
    if (hasAnswers(review))
      localStorage.setItem(getStorageKey(check), JSON.stringify({ check, patches, answers, index }));
    else localStorage.removeItem(getStorageKey(check));
    review.isSaved = true;
  } catch {
    review.isSaved = false;
  }
}

/** Fetch the estimate for the present answers. The request is repeated only if the counts change or it failed. */
async function refreshEstimate(review) {
  const counts = JSON.stringify(
    review.answers.map(({ status, marks }) => (status === "counted" ? marks.length : status)),
  );
  if (counts === review.estimatedCounts) return;
  review.estimatedCounts = counts;
  let estimate;
  try {
    estimate = await (await postJson("page/estimate", serializeReview(review))).json();
  } catch (error) {
    estimate = { message: error.message, warnings: [], hasFailed: true };
  }
  if (counts !== review.estimatedCounts) return; // a later request is under way
  updateState({ estimate, estimatedCounts: estimate.hasFailed ? null : counts }, review);
}

/** Draw the patches for the present scene. A review that has answers is resumed instead, unless `isRestart`. */
export async function loadReview(photo, { isRestart = false } = {}) {
  const fields = { image: photo.file, scene: await formatScene(state.scene) };
  const { check, patches, initial_patch_count } = await (await postSnapshot("page/check", photo, fields)).json();
  const unsaved = photo.review?.isSaved === false && hasAnswers(photo.review) ? photo.review : null;
  const resumed = isRestart ? null : (unsaved ?? readStoredReview(check));
  const answers = createOpenAnswers(Math.min(initial_patch_count, patches.length));
  const review = { check, patches, answers, index: 0, ...resumed, history: [], estimate: null, estimatedCounts: null };
  review.hasOtherScene = review.check.images[0].region_wkt !== check.images[0].region_wkt;
  saveReview(review);
  updateState({ review }, photo);
  await refreshEstimate(review);
}

function applyChanges(review, changes) {
  updateState(changes, review);
  saveReview(review);
  refreshEstimate(review);
}

function editReview(review, changes) {
  review.history.push({ answers: review.answers, index: review.index });
  applyChanges(review, changes);
}

export function undoReviewEdit(review) {
  if (review.history.length > 0) applyChanges(review, review.history.pop());
}

export function setMarks(review, marks) {
  const { status } = review.answers[review.index];
  const answer = { status: status === "counted" ? status : "open", marks };
  editReview(review, { answers: review.answers.with(review.index, answer) });
}

/** Give the present patch its `status`, and show the first open one. `index` is past the end if none is open. */
export function answerPatch(review, status) {
  const answers = review.answers.with(review.index, { ...review.answers[review.index], status });
  const openIndex = answers.findIndex((answer) => answer.status === "open");
  editReview(review, { answers, index: openIndex < 0 ? answers.length : openIndex });
}

export const showPatch = (review, index) => applyChanges(review, { index });

export function addPatches(review) {
  const addedCount = Math.min(ADDED_PATCH_COUNT, review.patches.length - review.answers.length);
  editReview(review, { answers: [...review.answers, ...createOpenAnswers(addedCount)] });
}
