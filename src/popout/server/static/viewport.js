// Zooming and panning by mouse, touch and keyboard. Single-pointer drags go to the active tool.

import { clamp, getElement, setText } from "./dom.js";

const PADDING = 12;
const MAX_SCALE = 16;
const ZOOM_STEP = 1.5;
const element = getElement("viewport");

/** Screen position = `left` or `top` + `scale` * image position. `zoom` is relative to the scale that fits the image. */
export const view = { width: 1, height: 1, zoom: 1, scale: 1, left: 0, top: 0 };
let center = [0.5, 0.5]; // The point at the center of the viewport, as a fraction of the image size.
let changeListener = () => {};

const pointers = new Map();
let gesture = null;

/** Set the size of the displayed image. The zoom persists while the aspect ratio does. */
export function setContentSize(width, height) {
  if (Math.abs((width * view.height) / (height * view.width) - 1) > 0.01) view.zoom = 1;
  Object.assign(view, { width, height });
  updateLayout();
}

export function resetZoom() {
  view.zoom = 1;
  updateLayout();
}

/** Return the [x, y] image position of a pointer event. It can lie outside the image. */
export function toImagePoint({ clientX, clientY }) {
  const bounds = element.getBoundingClientRect();
  return [(clientX - bounds.left - view.left) / view.scale, (clientY - bounds.top - view.top) / view.scale];
}

export function centerOnPoint([x, y]) {
  center = [x / view.width, y / view.height];
  updateLayout();
}

export function panBy(deltaX, deltaY) {
  center = [center[0] - deltaX / (view.scale * view.width), center[1] - deltaY / (view.scale * view.height)];
  updateLayout();
}

/** Multiply the zoom by `factor`, keeping the image position under `pointer` (default: the center) in place. */
export function zoomBy(factor, pointer = null) {
  const before = pointer && toImagePoint(pointer);
  view.zoom = clamp(view.zoom * factor, 1, Math.max(4, (MAX_SCALE * view.zoom) / view.scale));
  updateLayout();
  if (!pointer) return;
  const after = toImagePoint(pointer);
  panBy((after[0] - before[0]) * view.scale, (after[1] - before[1]) * view.scale);
}

function updateLayout() {
  const { clientWidth, clientHeight } = element;
  if (Math.min(clientWidth, clientHeight) <= 2 * PADDING) return;
  const available = [clientWidth - 2 * PADDING, clientHeight - 2 * PADDING];
  view.scale = view.zoom * Math.min(available[0] / view.width, available[1] / view.height);
  const size = [view.width * view.scale, view.height * view.scale];
  center = center.map((value, axis) => {
    const margin = Math.min(0.5, available[axis] / size[axis] / 2);
    return clamp(value, margin, 1 - margin);
  });
  view.left = clientWidth / 2 - center[0] * size[0];
  view.top = clientHeight / 2 - center[1] * size[1];
  const frame = { left: view.left, top: view.top, width: size[0], height: size[1] };
  for (const [name, value] of Object.entries(frame)) getElement("frame").style[name] = `${value}px`;
  element.classList.toggle("zoomed", view.zoom > 1);
  setText("zoom-fit", `${Math.round(100 * view.scale)}%`);
  changeListener();
}

function measurePinch() {
  const [a, b] = pointers.values();
  const distance = Math.max(1, Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY));
  return { clientX: (a.clientX + b.clientX) / 2, clientY: (a.clientY + b.clientY) / 2, distance };
}

function handlePointerMove(event) {
  const previous = pointers.get(event.pointerId);
  if (!previous) return;
  const pinchBefore = pointers.size > 1 && measurePinch();
  pointers.set(event.pointerId, event);
  if (pinchBefore) {
    const pinch = measurePinch();
    panBy(pinch.clientX - pinchBefore.clientX, pinch.clientY - pinchBefore.clientY);
    zoomBy(pinch.distance / pinchBefore.distance, pinch);
  } else if (!gesture?.move(event)) {
    panBy(event.clientX - previous.clientX, event.clientY - previous.clientY);
  }
}

function handlePointerEnd(event) {
  if (!pointers.delete(event.pointerId)) return;
  gesture?.[event.type === "pointerup" ? "end" : "cancel"]?.(event);
  gesture = null;
}

function handleWheel(event) {
  event.preventDefault();
  const pixels = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30);
  zoomBy(Math.exp(-pixels * (event.ctrlKey ? 0.01 : 0.002)), event); // A trackpad pinch sets ctrlKey.
}

function handleKey(event) {
  const factor = { "+": ZOOM_STEP, "=": ZOOM_STEP, "-": 1 / ZOOM_STEP, 0: 0 }[event.key];
  if (factor !== undefined && !event.ctrlKey && !event.metaKey) zoomBy(factor);
}

/**
 * `startGesture(event)` returns null to pan, or the handlers {move, end, cancel} of a single-pointer drag. The drag pans
 * whenever `move` returns false. `onChange()` is called after each change of `view`.
 */
export function initializeViewport({ startGesture, onChange }) {
  changeListener = onChange;
  element.onpointerdown = (event) => {
    element.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
    gesture?.cancel?.(); // A second finger turns the drag into a pinch.
    gesture = pointers.size === 1 && event.button === 0 && !event.shiftKey ? startGesture(event) : null;
  };
  element.onpointermove = handlePointerMove;
  element.onpointerup = element.onpointercancel = handlePointerEnd;
  element.addEventListener("wheel", handleWheel, { passive: false });
  getElement("workspace").addEventListener("keydown", handleKey);
  getElement("zoom-in").onclick = () => zoomBy(ZOOM_STEP);
  getElement("zoom-out").onclick = () => zoomBy(1 / ZOOM_STEP);
  getElement("zoom-fit").onclick = resetZoom;
  new ResizeObserver(updateLayout).observe(element);
}
