// The tray: a thumbnail for each photo, the caption of the selected one, and the counts of problems.

import { batch, enqueuePhotos, filterPhotos, isEmptyResult, removePhoto, selectPhoto } from "./batch.js";
import { getElement, hideNotice, setAttributes, setText, showNotice } from "./dom.js";

const UNDO_TIMEOUT_MS = 15_000;
const list = getElement("photos");
const thumbnails = new WeakMap();
let scrolledPhoto = null;
let removals = [];
let undoTimer = null;

export function focusSelectedThumbnail() {
  (thumbnails.get(batch.selected)?.button ?? getElement("choose")).focus({ preventScroll: true });
}

export function renderTray() {
  const { photos, selected } = batch;
  getElement("tray").hidden = !selected;
  const items = photos.map(renderThumbnail);
  for (const item of [...list.children]) if (!items.includes(item)) item.remove();
  items.forEach((item, index) => {
    if (list.children[index] !== item) list.insertBefore(item, list.children[index] ?? null);
  });
  if (!selected) return;

  setText("name", selected.file.name);
  setText("facts", describeResult(selected));
  const failedCount = filterPhotos("failed").length;
  const emptyCount = photos.filter(isEmptyResult).length;
  getElement("show-failed").hidden = getElement("retry-all").hidden = photos.length < 2 || !failedCount;
  getElement("show-empty").hidden = photos.length < 2 || !emptyCount;
  setText("show-failed", `${failedCount} failed`);
  setText("show-empty", `${emptyCount} with no subject`);
  if (selected !== scrolledPhoto) {
    scrolledPhoto = selected;
    const { item } = thumbnails.get(selected);
    list.scrollLeft = item.offsetLeft - (list.clientWidth - item.offsetWidth) / 2;
  }
}

function renderThumbnail(photo) {
  if (!thumbnails.has(photo)) {
    const item = getElement("thumbnail").content.firstElementChild.cloneNode(true);
    const button = Object.assign(item.firstElementChild, { title: photo.file.name, onclick: () => selectPhoto(photo) });
    thumbnails.set(photo, { item, button, view: null });
  }
  const thumbnail = thumbnails.get(photo);
  const state = isEmptyResult(photo) ? "no subject" : photo.state;
  setAttributes(thumbnail.button, {
    "data-state": state,
    "aria-label": `${photo.file.name}, ${state}`,
    "aria-current": photo === batch.selected,
  });
  const view = (photo.result?.hasSubject && photo.result.views[0]) || photo.original;
  if (view !== thumbnail.view) drawThumbnail(thumbnail, view);
  return thumbnail.item;
}

/** Draw into a small canvas, because an <img> would keep the full-size bitmap of every photo decoded. */
function drawThumbnail(thumbnail, view) {
  const canvas = thumbnail.button.firstElementChild;
  const context = canvas.getContext("2d");
  thumbnail.view = view;
  if (!view) return context.clearRect(0, 0, canvas.width, canvas.height);
  const image = Object.assign(new Image(), { src: view.url });
  image.onload = () => {
    if (thumbnail.view !== view) return;
    const scale = canvas.width / Math.min(image.width, image.height);
    const [width, height] = [image.width * scale, image.height * scale];
    context.clearRect(0, 0, canvas.width, canvas.height);
    context.imageSmoothingQuality = "high";
    context.drawImage(image, (canvas.width - width) / 2, (canvas.height - height) / 2, width, height);
  };
}

function describeResult({ state, result }) {
  if (state === "failed") return result ? "Showing the previous result" : "";
  if (state !== "done") return "Working…";
  const { views, model, milliseconds, hasSubject } = result;
  const duration = milliseconds < 1000 ? `${Math.ceil(milliseconds)} ms` : `${(milliseconds / 1000).toFixed(1)} s`;
  const size = views.length > 1 ? `${views.length} objects` : views[0] && `${views[0].width} × ${views[0].height}`;
  const source = model === "none" ? "your mask" : model;
  return [!hasSubject && "No subject found", size, `${duration} with ${source}`].filter(Boolean).join(" · ");
}

/** Select the first photo after the selected one, wrapping around, that satisfies `predicate`. */
function selectNextPhoto(predicate) {
  const start = batch.photos.indexOf(batch.selected) + 1;
  selectPhoto([...batch.photos.slice(start), ...batch.photos.slice(0, start)].find(predicate));
}

function removeSelectedPhoto(event) {
  if (event.detail > 1) return; // The second click of a double click would remove the next photo.
  const { name } = batch.selected.file;
  removals.push(removePhoto(batch.selected));
  const message = removals.length > 1 ? `Removed ${removals.length} photos.` : `Removed “${name}”.`;
  showNotice("removal", message, { label: "Undo", run: () => finishRemovals("restore") });
  clearTimeout(undoTimer);
  undoTimer = setTimeout(() => finishRemovals("release"), UNDO_TIMEOUT_MS);
  if (!batch.selected) focusSelectedThumbnail();
}

/** `action` is "restore" or "release". */
function finishRemovals(action) {
  for (const removal of removals.reverse()) removal[action]();
  removals = [];
  hideNotice("removal");
  if (action === "restore") focusSelectedThumbnail();
}

export function initializeTray() {
  getElement("remove").onclick = removeSelectedPhoto;
  getElement("show-failed").onclick = () => selectNextPhoto((photo) => photo.state === "failed");
  getElement("show-empty").onclick = () => selectNextPhoto(isEmptyResult);
  getElement("retry-all").onclick = () => {
    enqueuePhotos(filterPhotos("failed"));
    focusSelectedThumbnail();
  };
}
