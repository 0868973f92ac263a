// The editing tools: they turn pointer and keyboard input into edits.

import { batch, enqueueAfterEdit } from "./batch.js";
import { clamp, getElement } from "./dom.js";
import { drawCursor, drawDraft } from "./overlay.js";
import { centerOnPoint, toImagePoint, view } from "./viewport.js";

const CLICK_TOLERANCE = 8; // Screen pixels, as are the two constants below.
const MIN_POINT_SPACING = 2;
const KEYBOARD_STEP = 10;
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
export const PROMPT_TOOLS = ["keep", "remove", "box"];
export const BRUSH_TOOLS = ["erase", "restore"];

let keyboardPoint = null;
let keyboardDrag = null;

export const getTool = () => document.querySelector("[name=tool]:checked").value;
export const isEditing = () => getTool() !== "result" && Boolean(batch.selected?.original);

export function addEdit(edit, photo = batch.selected) {
  photo.history.add(edit);
  enqueueAfterEdit(photo);
}

const getBrushRadius = () => getElement("brush-size").valueAsNumber / 2 / view.scale;
const getScreenDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]) * view.scale;
const isInsideImage = ([x, y]) => x >= 0 && y >= 0 && x < view.width && y < view.height;

// Each start function returns {move(point), getEdit()}. `move` returns false to pan, and `getEdit` null for no edit.

function startClick(type, start) {
  let isClick = isInsideImage(start);
  return {
    move: (point) => (isClick &&= getScreenDistance(start, point) <= CLICK_TOLERANCE),
    getEdit: () => (isClick ? { type, point: start.map(Math.floor) } : null),
  };
}

function startBox(type, start) {
  let end = start;
  return {
    move: (point) => (end = point),
    getEdit() {
      const [left, right] = [start[0], end[0]].map((x) => Math.round(clamp(x, 0, view.width))).sort((a, b) => a - b);
      const [top, bottom] = [start[1], end[1]].map((y) => Math.round(clamp(y, 0, view.height))).sort((a, b) => a - b);
      const isLargeEnough = Math.min(right - left, bottom - top) * view.scale > CLICK_TOLERANCE;
      return isLargeEnough ? { type, box: [left, top, right, bottom] } : null;
    },
  };
}

function startStroke(type, start) {
  const roundCoordinate = (value) => Math.round(value * 10) / 10;
  const stroke = {
    type,
    radius: Math.max(0.5, roundCoordinate(getBrushRadius())),
    points: [start.map(roundCoordinate)],
  };
  return {
    move(point) {
      const minSpacing = Math.max(MIN_POINT_SPACING, (stroke.radius * view.scale) / 4);
      if (getScreenDistance(stroke.points.at(-1), point) >= minSpacing) stroke.points.push(point.map(roundCoordinate));
      return true;
    },
    getEdit: () => stroke,
  };
}

function startDrag(point) {
  const [type, photo] = [getTool(), batch.selected];
  const drag = (BRUSH_TOOLS.includes(type) ? startStroke : type === "box" ? startBox : startClick)(type, point);
  drawDraft(drag.getEdit());
  return {
    move(nextPoint) {
      const isHandled = Boolean(drag.move(nextPoint));
      drawDraft(drag.getEdit());
      return isHandled;
    },
    end() {
      drawDraft(null);
      if (drag.getEdit()) addEdit(drag.getEdit(), photo);
    },
    cancel: () => drawDraft(null),
  };
}

/** Return the viewport's gesture handlers for the active tool. */
export function startToolGesture(event) {
  cancelKeyboardDrag();
  const drag = startDrag(toImagePoint(event));
  return { ...drag, move: (moveEvent) => drag.move(toImagePoint(moveEvent)) };
}

export function cancelKeyboardDrag() {
  keyboardDrag?.cancel();
  keyboardDrag = keyboardPoint = null;
  drawCursor(null);
}

/** The arrow keys move a cursor. Enter clicks, or starts and ends a drag. */
function handleKey(event) {
  if (event.key === "Escape") return cancelKeyboardDrag();
  const direction = ARROW_DIRECTIONS[event.key];
  if (!isEditing() || !(direction || event.key === "Enter")) return;
  event.preventDefault();
  keyboardPoint ??= [view.width / 2, view.height / 2];
  if (direction) {
    const step = ((event.shiftKey ? 5 : 1) * KEYBOARD_STEP) / view.scale;
    const size = [view.width, view.height];
    keyboardPoint = keyboardPoint.map((value, axis) => clamp(value + step * direction[axis], 0, size[axis] - 1));
    centerOnPoint(keyboardPoint);
    keyboardDrag?.move(keyboardPoint);
  } else if (keyboardDrag || ["keep", "remove"].includes(getTool())) {
    (keyboardDrag ?? startDrag(keyboardPoint)).end();
    keyboardDrag = null;
  } else {
    keyboardDrag = startDrag(keyboardPoint);
  }
  drawCursor(keyboardPoint, BRUSH_TOOLS.includes(getTool()) ? getBrushRadius() : 8 / view.scale);
}

export function initializeTools() {
  const viewport = getElement("viewport");
  viewport.addEventListener("keydown", handleKey);
  viewport.addEventListener("pointermove", (event) => {
    if (isEditing() && BRUSH_TOOLS.includes(getTool())) drawCursor(toImagePoint(event), getBrushRadius());
  });
  viewport.addEventListener("pointerleave", () => drawCursor(null));
  getElement("brush-size").oninput = () => {
    const { left, top, width, height } = viewport.getBoundingClientRect();
    drawCursor(toImagePoint({ clientX: left + width / 2, clientY: top + height / 2 }), getBrushRadius());
  };
  getElement("brush-size").onchange = () => drawCursor(null);
}
