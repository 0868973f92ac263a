// The editing view: an SVG in image coordinates that shows the photo through its alpha and the brush strokes.

import { createSvgElement, getElement, setAttributes } from "./dom.js";
import { view } from "./viewport.js";

const svg = getElement("editor");
let activeEdits = [];
let draftEdit = null;
const strokeElements = new WeakMap();

/** Show `original` masked by the `alpha` view (null: not loaded yet), with `edits` on top. */
export function drawOverlay(original, alpha, edits) {
  const size = { width: original.width, height: original.height };
  setAttributes(getElement("edited-alpha"), size);
  setAttributes(getElement("editor-alpha"), { ...size, href: alpha?.url });
  setAttributes(getElement("editor-background"), { ...size, href: original.url });
  setAttributes(getElement("editor-foreground"), { ...size, href: original.url });
  activeEdits = edits;
  drawEdits();
}

/** Show the edit that is being dragged, or none for null. */
export function drawDraft(edit) {
  draftEdit = edit;
  drawEdits();
}

/** Show a ring of `radius` image pixels at `point`, or hide it for null. */
export function drawCursor(point, radius) {
  getElement("cursor").style.display = point ? "inline" : "none";
  if (!point) return;
  for (const circle of getElement("cursor").children) setAttributes(circle, { cx: point[0], cy: point[1], r: radius });
}

export function updateOverlayTransform() {
  const { clientWidth, clientHeight } = getElement("viewport");
  const viewBox = [-view.left, -view.top, clientWidth, clientHeight].map((value) => value / view.scale);
  setAttributes(svg, { viewBox: viewBox.join(" ") });
  drawEdits();
}

function drawEdits() {
  const edits = draftEdit ? [...activeEdits, draftEdit] : activeEdits;
  const box = edits.findLast((edit) => edit.box);
  getElement("strokes").replaceChildren(...edits.filter((edit) => edit.points).map(getStrokeElement));
  getElement("prompts").replaceChildren(
    ...(box ? createBoxElements(box) : []),
    ...edits.filter((edit) => edit.point).map(createMarker),
  );
}

function getStrokeElement(stroke) {
  if (stroke === draftEdit || !strokeElements.has(stroke)) {
    const points = [stroke.points[0], ...stroke.points].join(" "); // The repeated point makes a single tap visible.
    strokeElements.set(
      stroke,
      createSvgElement("polyline", { class: stroke.type, points, "stroke-width": 2 * stroke.radius }),
    );
  }
  return strokeElements.get(stroke);
}

function createBoxElements({ box: [left, top, right, bottom] }) {
  const bounds = { x: left, y: top, width: right - left, height: bottom - top };
  return ["outline", "dashes"].map((className) => createSvgElement("rect", { class: className, ...bounds }));
}

function createMarker({ type, point: [x, y] }) {
  const marker = createSvgElement("g", {
    class: type,
    transform: `translate(${x + 0.5} ${y + 0.5}) scale(${1 / view.scale})`,
  });
  const sign = type === "keep" ? "M-5 0h10M0-5v10" : "M-5 0h10";
  marker.append(createSvgElement("circle", { r: 11 }), createSvgElement("path", { d: sign }));
  return marker;
}
