// The stage: the result of the selected photo with its before-and-after slider, the editing view, or an error.

import { batch, enqueuePhotos, filterPhotos } from "./batch.js";
import { clamp, getElement, setAttributes, setText } from "./dom.js";
import { initializeEditor, isLoadingAlpha, renderEditor } from "./editor.js";
import { updateOverlayTransform } from "./overlay.js";
import { getTool, isEditing, startToolGesture } from "./tools.js";
import { focusSelectedThumbnail } from "./tray.js";
import { initializeViewport, panBy, resetZoom, setContentSize, toImagePoint, view } from "./viewport.js";

const DIVIDER_GRAB_DISTANCE = 28;
const HINTS = {
  result: "Not quite right? Choose a tool to correct it.",
  keep: "Click or tap every object that should stay.",
  remove: "Click or tap an object to remove it.",
  box: "Drag a box around the object to keep.",
};
let displayedPhoto = null;
let displayedObjects = null;
let isStageVisible = true;

export function renderStage() {
  const photo = batch.selected;
  getElement("welcome").hidden = Boolean(photo);
  getElement("workspace").hidden = !photo;
  if (photo) {
    if (photo !== displayedPhoto) resetZoom();
    renderEditor(photo);
    renderImages(photo);
    renderFailure(photo);
  }
  displayedPhoto = photo;
  renderStickyPreview();
  getElement("progress").hidden = !filterPhotos("waiting", "working").length && !isLoadingAlpha();
}

function renderImages({ original, result }) {
  const views = isEditing() ? [] : (result?.views ?? []);
  const [after] = views;
  const content = after ?? original;
  const showsGrid = views.length > 1;
  const isComparing = Boolean(original && after) && !result.isReframed && !showsGrid;
  const viewport = getElement("viewport");
  viewport.hidden = showsGrid || !content;
  viewport.dataset.tool = isEditing() ? getTool() : "result";
  viewport.classList.toggle("comparing", isComparing);
  getElement("split").hidden = !isComparing;
  getElement("zoom").hidden = viewport.hidden;
  setAttributes(getElement("before"), {
    src: original?.url,
    hidden: isComparing || (!after && !isEditing()) ? null : "",
  });
  setAttributes(getElement("after"), { src: after?.url, hidden: after ? null : "" });
  if (content) setContentSize(content.width, content.height);

  getElement("object-grid").hidden = !showsGrid;
  if (showsGrid && views !== displayedObjects) {
    displayedObjects = views;
    const createImage = ({ url }, index) =>
      Object.assign(new Image(), { src: url, alt: `Object ${index + 1}`, className: "checkerboard" });
    getElement("object-grid").replaceChildren(...views.map(createImage));
  }
  const isEmpty = result && !result.hasSubject && getTool() === "result";
  setText("hint", isEmpty ? "No subject was found. Choose Keep, then click the object." : (HINTS[getTool()] ?? ""));
}

/** On a phone, the options are below the stage. Show their effect while the stage is scrolled out of view. */
function renderStickyPreview() {
  const url = isStageVisible ? null : batch.selected?.result?.views[0]?.url;
  getElement("sticky-preview").hidden = !url;
  setAttributes(getElement("sticky-preview").firstElementChild, { src: url });
}

function renderFailure({ state, error, result }) {
  getElement("failure").hidden = state !== "failed";
  getElement("failure").classList.toggle("banner", !getElement("viewport").hidden || !getElement("object-grid").hidden);
  setText("failure-title", result ? "The last change was not applied" : "This photo failed");
  setText("reason", error ?? "");
}

function setSplit(percent) {
  getElement("split").value = percent;
  getElement("frame").style.setProperty("--split", `${clamp(percent, 0, 100)}%`);
}

/** A drag moves the divider. In a zoomed view it pans, unless it starts on the divider. */
function startSplitGesture(event) {
  const getPercent = (pointer) => (100 * toImagePoint(pointer)[0]) / view.width;
  const distance = (Math.abs(getPercent(event) - getElement("split").valueAsNumber) / 100) * view.width * view.scale;
  if (getElement("split").hidden || (view.zoom > 1 && distance > DIVIDER_GRAB_DISTANCE)) return null;
  const move = (pointer) => {
    setSplit(getPercent(pointer));
    return true;
  };
  return { move, end: move };
}

function handlePanKey(event) {
  const delta = { ArrowLeft: [40, 0], ArrowRight: [-40, 0], ArrowUp: [0, 40], ArrowDown: [0, -40] }[event.key];
  if (!delta || isEditing()) return;
  event.preventDefault();
  panBy(...delta);
}

function handleViewChange() {
  updateOverlayTransform();
  getElement("frame").style.setProperty("--handle-top", `${getElement("viewport").clientHeight / 2 - view.top}px`);
}

export function initializeStage() {
  initializeEditor();
  initializeViewport({
    startGesture: (event) => (isEditing() ? startToolGesture(event) : startSplitGesture(event)),
    onChange: handleViewChange,
  });
  const handleIntersection = (entries) => {
    isStageVisible = entries.at(-1).isIntersecting;
    renderStickyPreview();
  };
  new IntersectionObserver(handleIntersection, { rootMargin: "-24% 0px 0px" }).observe(getElement("stage"));
  getElement("viewport").addEventListener("keydown", handlePanKey);
  getElement("split").oninput = ({ target }) => setSplit(target.valueAsNumber);
  getElement("retry").onclick = () => {
    enqueuePhotos([batch.selected]);
    focusSelectedThumbnail(); // The button is now hidden.
  };
}
