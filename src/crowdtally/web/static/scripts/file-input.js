// Files that come in: chosen, dropped (directories too), pasted, or the example.

import { sendRequest } from "./api.js";
import { bindAction, getElement, showError } from "./dom.js";
import { addPhotos } from "./photos.js";
import { loadScene } from "./scene.js";
import { state } from "./store.js";

const describeFile = (file) => ({ file, name: file.name });
const isSceneFile = ({ name }) => name.toLowerCase().endsWith(".toml");
const isVisibleImage = ({ name }) =>
  !name.startsWith(".") && state.settings.image_suffixes.some((suffix) => name.toLowerCase().endsWith(suffix));

/** Return the images in a directory tree, named by their paths inside the dropped directory. */
async function readDirectory(directory, prefix = "") {
  const reader = directory.createReader();
  const readBatch = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
  const entries = [];
  for (let batch = await readBatch(); batch.length > 0; batch = await readBatch()) {
    for (const entry of batch) {
      if (entry.isDirectory) entries.push(...(await readDirectory(entry, `${prefix}${entry.name}/`)));
      else if (isVisibleImage(entry)) {
        entries.push({
          file: await new Promise((resolve, reject) => entry.file(resolve, reject)),
          name: prefix + entry.name,
        });
      }
    }
  }
  return entries.sort((a, b) => a.name.localeCompare(b.name, undefined, { numeric: true }));
}

async function readDroppedItems({ items }) {
  const fileItems = [...items].filter(({ kind }) => kind === "file");
  const entries = fileItems.map((item) => {
    const entry = item.webkitGetAsEntry();
    if (!entry?.isDirectory) return describeFile(item.getAsFile());
    return readDirectory(entry, fileItems.length > 1 ? `${entry.name}/` : "");
  });
  return (await Promise.all(entries)).flat();
}

async function openFiles(pendingEntries) {
  showError("");
  try {
    const entries = await pendingEntries;
    if (entries.length === 0)
      throw new Error("No photo was found in what you dropped. Drop image files or their directory.");
    const photoEntries = entries.filter((entry) => !isSceneFile(entry));
    if (photoEntries.length > 0) addPhotos(photoEntries);
    for (const { file } of entries.filter(isSceneFile)) await loadScene(file);
  } catch (error) {
    showError(error.message);
  }
}

function bindFileInput(inputId, buttonIds, openSelection) {
  const input = getElement(inputId);
  for (const id of buttonIds) getElement(id).addEventListener("click", () => input.click());
  input.addEventListener("change", () => {
    if (input.files.length > 0) openSelection([...input.files]);
    input.value = ""; // so that the same file can be chosen again
  });
}

export function initializeFileInput() {
  getElement("photo-input").accept = ["image/*", ...state.settings.image_suffixes].join();
  bindFileInput("photo-input", ["choose-photos", "add-photos"], (files) => openFiles(files.map(describeFile)));
  bindFileInput("scene-input", ["load-scene"], ([file]) => {
    showError("");
    loadScene(file).catch((error) => showError(error.message));
  });
  bindAction("load-example", async () => {
    const blob = await (await sendRequest("page/example")).blob();
    addPhotos([describeFile(new File([blob], "synthetic-example.jpg"))]);
  });
  document.addEventListener("paste", ({ clipboardData: { files } }) => {
    if (files.length > 0) openFiles([...files].map(describeFile));
  });
  document.addEventListener("dragover", (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", event.dataTransfer.types.includes("Files"));
  });
  document.addEventListener("dragleave", () => document.body.classList.remove("dragging"));
  document.addEventListener("drop", (event) => {
    event.preventDefault();
    document.body.classList.remove("dragging");
    openFiles(readDroppedItems(event.dataTransfer));
  });
}
