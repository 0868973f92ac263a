// The editor's controls, and the alpha that the editing view shows under the brush strokes.

import { batch, enqueueAfterEdit, getPhotoFields, loadOriginal, modelTakesDepth, notifyBatchChange } from "./batch.js";
import { fetchPrediction } from "./client.js";
import { getElement, onFilesPicked, showNotice } from "./dom.js";
import { createView, releaseView, snapshotFile } from "./files.js";
import { getModelName, getPredictionFields } from "./options.js";
import { drawOverlay } from "./overlay.js";
import {
  BRUSH_TOOLS,
  PROMPT_TOOLS,
  addEdit,
  cancelKeyboardDrag,
  getTool,
  initializeTools,
  isEditing,
} from "./tools.js";

const MAX_ALPHA_SIZE = 2048;

/** The alpha of `photo` without its strokes. `key` identifies the inputs of the latest request. */
const alpha = { photo: null, key: null, view: null, controller: null, hasFailed: false };

export const isLoadingAlpha = () => alpha.controller !== null;

/** Update the controls and the editing view for the selected photo. */
export function renderEditor(photo) {
  const { mask, resegment } = photo.history.getState();
  const edits = photo.history.getActiveEdits();
  for (const radio of document.getElementsByName("tool")) {
    radio.disabled = Boolean(mask) && PROMPT_TOOLS.includes(radio.value); // No network runs on a given mask.
    if (radio.disabled && radio.checked) document.querySelector("[name=tool][value=erase]").checked = true;
  }
  getElement("undo").disabled = !photo.history.canUndo;
  getElement("redo").disabled = !photo.history.canRedo;
  getElement("brush").hidden = !BRUSH_TOOLS.includes(getTool());
  getElement("use-depth").hidden = !modelTakesDepth();
  getElement("resegment").hidden = !photo.original?.isCutout || resegment || Boolean(mask);
  getElement("reset-edits").disabled = edits.every(({ type }) => type === "depth");
  if (photo !== alpha.photo) {
    alpha.controller?.abort();
    releaseView(alpha.view);
    Object.assign(alpha, { photo, key: null, view: null, controller: null });
    cancelKeyboardDrag();
  }
  if (!isEditing()) return;
  const promptEdits = edits.filter((edit) => !edit.points).map(({ file, ...edit }) => [edit, file?.lastModified]);
  const key = JSON.stringify([getModelName(), getPredictionFields(), promptEdits]);
  if (key !== alpha.key || (alpha.hasFailed && photo.state === "done")) loadAlpha(photo, key);
  drawOverlay(photo.original, alpha.view, edits);
}

async function loadAlpha(photo, key) {
  alpha.controller?.abort();
  const controller = new AbortController();
  Object.assign(alpha, { key, controller, hasFailed: false });
  try {
    const fields = { ...(await getPhotoFields(photo)), strokes: null, kind: "alpha", max_size: MAX_ALPHA_SIZE };
    if (fields.objects === "each") fields.objects = "all";
    const view = await createView((await fetchPrediction(fields, controller.signal)).files[0]);
    if (controller.signal.aborted) return releaseView(view);
    releaseView(alpha.view);
    alpha.view = view;
  } catch (error) {
    if (controller.signal.aborted) return;
    alpha.hasFailed = true; // The next successful render of the photo retries this request.
    if (photo.state === "done") Object.assign(photo, { state: "failed", error: error.message });
  }
  alpha.controller = null;
  notifyBatchChange();
}

/** `direction` is "undo" or "redo". */
function stepHistory(direction) {
  const photo = batch.selected;
  if (!photo || getElement(direction).disabled) return;
  const hadFocus = document.activeElement === getElement(direction);
  photo.history[direction]();
  enqueueAfterEdit(photo);
  if (hadFocus && getElement(direction).disabled) getElement(direction === "undo" ? "redo" : "undo").focus();
}

function handleShortcut(event) {
  if (!(event.ctrlKey || event.metaKey) || event.target.matches?.("[type=number], dialog *")) return;
  const direction = { z: event.shiftKey ? "redo" : "undo", y: "redo" }[event.key.toLowerCase()];
  if (!direction) return;
  event.preventDefault();
  stepHistory(direction);
}

function handleToolChange() {
  cancelKeyboardDrag();
  if (getTool() !== "result") loadOriginal(batch.selected).catch((error) => showNotice("connection", error.message));
  notifyBatchChange();
}

export function initializeEditor() {
  initializeTools();
  getElement("tools").onchange = handleToolChange;
  getElement("undo").onclick = () => stepHistory("undo");
  getElement("redo").onclick = () => stepHistory("redo");
  getElement("more").onclick = () => getElement("more-dialog").showModal();
  getElement("resegment").onclick = () => addEdit({ type: "resegment" });
  getElement("reset-edits").onclick = () => addEdit({ type: "reset" });
  for (const type of ["mask", "depth"]) {
    getElement(`use-${type}`).onclick = () => getElement(`${type}-picker`).click();
    onFilesPicked(`${type}-picker`, ([file]) => {
      const photo = batch.selected;
      snapshotFile(file).then(
        (snapshot) => addEdit({ type, file: snapshot }, photo),
        (error) => showNotice(type, error.message),
      );
    });
  }
  addEventListener("keydown", handleShortcut);
}
