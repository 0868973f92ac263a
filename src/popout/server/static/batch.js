// The state of the page: the photos, the selection, and the queue of requests that renders them.

import { UnauthorizedError } from "./auth.js";
import { CanceledError, fetchPrediction, fetchPreview, fetchServerInfo } from "./client.js";
import { hideNotice } from "./dom.js";
import { EditHistory } from "./edits.js";
import { createView, releaseView, snapshotFile } from "./files.js";
import { getModelName, getPredictionFields, getRenderFields, setModels } from "./options.js";

const MAX_CONCURRENT_REQUESTS = 2;
const SERVER_INFO_MAX_AGE_MS = 1000;
const EDIT_DEBOUNCE_MS = 700;

class Photo {
  /** "waiting", "working", "done" or "failed". */
  state = "waiting";
  history = new EditHistory();
  /** {url, width, height, isCutout}: the input as the server decodes it. It is fetched once the photo is selected. */
  original = null;
  /** The last successful result, which outlives later failures: {files, views, model, hasSubject, isReframed, ...}. */
  result = null;
  error = null;
  controller = null;
  debounceTimer = null;
  previewRequest = null;

  constructor(file) {
    this.file = file;
  }
}

export const batch = { photos: [], selected: null, serverInfo: null };
const changeListeners = [];
let serverInfoRequest = null;

export const onBatchChange = (listener) => changeListeners.push(listener);
export const notifyBatchChange = () => changeListeners.forEach((listener) => listener());
export const filterPhotos = (...states) => batch.photos.filter((photo) => states.includes(photo.state));
export const isEmptyResult = (photo) => photo.state === "done" && !photo.result.hasSubject;
export const modelTakesDepth = () => Boolean(batch.serverInfo?.depth_models.includes(getModelName()));

/** Resolve to the server's models and limits. They are fetched again for each action, as a restart can change them. */
export function refreshServerInfo() {
  serverInfoRequest ??= fetchServerInfo().then(
    (serverInfo) => {
      setTimeout(() => (serverInfoRequest = null), SERVER_INFO_MAX_AGE_MS);
      setModels(serverInfo.models);
      hideNotice("connection");
      return (batch.serverInfo = serverInfo);
    },
    (error) => {
      serverInfoRequest = null;
      throw error;
    },
  );
  return serverInfoRequest;
}

export async function addFiles(files) {
  const photos = [...files].map((file) => new Photo(file));
  if (!photos.length) return;
  batch.photos.push(...photos);
  selectPhoto(photos[0]);
  for (const { file } of photos) {
    // Copy queued files now, in case they move before their turn. A failure is reported when the photo is rendered.
    if (file.size <= batch.serverInfo?.max_bytes) await snapshotFile(file).catch(() => {});
  }
}

export function selectPhoto(photo) {
  batch.selected = photo;
  if (photo?.result) loadOriginal(photo).catch(() => {}); // Without the original, the result is shown alone.
  processQueue();
}

/** Remove `photo`, and return {restore, release}: undo the removal, or free the photo's memory. */
export function removePhoto(photo) {
  const index = batch.photos.indexOf(photo);
  if (photo.state === "working") resetState(photo);
  batch.photos.splice(index, 1);
  selectPhoto(batch.photos[index] ?? batch.photos.at(-1) ?? null);
  return {
    restore() {
      batch.photos.splice(index, 0, photo);
      resetState(photo);
      selectPhoto(photo);
    },
    release: () => [photo.original, ...(photo.result?.views ?? [])].forEach(releaseView),
  };
}

export function enqueuePhotos(photos) {
  photos.forEach(resetState);
  processQueue();
}

/** Render `photo` once its edits pause, so that the editor's own requests are not queued behind full-size renders. */
export function enqueueAfterEdit(photo) {
  resetState(photo);
  if (photo.state === "waiting") photo.debounceTimer = setTimeout(() => enqueuePhotos([photo]), EDIT_DEBOUNCE_MS);
  processQueue();
}

/** Resolve to the form fields that determine the alpha of `photo`: its file, its edits and the prediction options. */
export async function getPhotoFields(photo) {
  const { max_bytes: maxBytes } = await refreshServerInfo();
  if (photo.file.size > maxBytes) {
    throw new Error(
      `This file has ${(photo.file.size / 1e6).toFixed(1)} MB, and the server's limit is ${maxBytes / 1e6} MB.`,
    );
  }
  const fields = { ...getPredictionFields(), ...photo.history.getFields(), file: await snapshotFile(photo.file) };
  if (fields.mask) delete fields.detail;
  if (fields.mask || !modelTakesDepth()) delete fields.depth;
  return fields;
}

/** Fetch `photo.original` unless it is there. */
export function loadOriginal(photo) {
  photo.previewRequest ??= getPhotoFields(photo)
    .then(({ file }) => fetchPreview(file))
    .then(async ({ blob, ...properties }) => {
      photo.original = { ...(await createView(blob)), ...properties };
      notifyBatchChange();
    })
    .catch((error) => {
      photo.previewRequest = null;
      throw error;
    });
  return photo.previewRequest;
}

function getOptionsKey() {
  const { backdrop, ...fields } = getRenderFields();
  return JSON.stringify([getPredictionFields(), fields, backdrop?.name, backdrop?.lastModified]);
}

/** Cancel any request for `photo`, and mark it as waiting unless its result already matches its options and edits. */
function resetState(photo) {
  const isCurrent = photo.result?.optionsKey === getOptionsKey() && photo.result.lastEdit === photo.history.lastEdit;
  clearTimeout(photo.debounceTimer);
  photo.controller?.abort();
  Object.assign(photo, { state: isCurrent ? "done" : "waiting", error: null, debounceTimer: null });
}

/** Start as many waiting photos as the concurrency limit allows, the selected one first. */
function processQueue() {
  const readyPhotos = filterPhotos("waiting").filter((photo) => !photo.debounceTimer);
  readyPhotos.sort((a, b) => (b === batch.selected) - (a === batch.selected));
  readyPhotos.slice(0, MAX_CONCURRENT_REQUESTS - filterPhotos("working").length).forEach(renderPhoto);
  notifyBatchChange();
}

async function renderPhoto(photo) {
  const { signal } = (photo.controller = new AbortController());
  photo.state = "working";
  try {
    if (photo === batch.selected) await loadOriginal(photo);
    const result = await fetchResult(photo, signal);
    if (signal.aborted) return result.views.forEach(releaseView);
    photo.result?.views.forEach(releaseView);
    Object.assign(photo, { result, state: "done" });
    if (photo === batch.selected) selectPhoto(photo);
  } catch (error) {
    if (signal.aborted) return;
    const affectsAll = error instanceof UnauthorizedError || error instanceof CanceledError;
    for (const failedPhoto of [photo, ...(affectsAll ? filterPhotos("waiting") : [])]) {
      Object.assign(failedPhoto, { error: error.message, state: "failed" });
    }
  }
  processQueue();
}

async function fetchResult(photo, signal) {
  const fields = { ...(await getPhotoFields(photo)), ...getRenderFields() };
  const [optionsKey, { lastEdit }] = [getOptionsKey(), photo.history];
  const result = await fetchPrediction(fields, signal);
  let views = await Promise.all(result.files.map(createView));
  if (views.includes(null)) {
    // Most browsers cannot display TIFF.
    views.forEach(releaseView);
    const { files } = await fetchPrediction({ ...fields, format: "png" }, signal);
    views = await Promise.all(files.map(createView));
  }
  const isReframed = Boolean(fields.crop || fields.canvas);
  return { ...result, views: views.filter(Boolean), optionsKey, lastEdit, isReframed, isDownloaded: false };
}
