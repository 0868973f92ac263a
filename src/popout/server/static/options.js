// The options panel, and the form fields of /api/predict that it represents.

import { getElement, onFilesPicked, setText, showNotice } from "./dom.js";
import { snapshotFile } from "./files.js";

const form = getElement("options");
const controls = form.elements;
const PRESETS = {
  "preset-cutout": { kind: "cutout", background: "transparent", framing: "original", shadow: false, format: "png" },
  "preset-product": {
    kind: "cutout",
    background: "white",
    framing: "canvas",
    width: "2000",
    height: "2000",
    fill: "85",
    anchor: "bottom",
    shadow: true,
    format: "jpeg",
  },
};

let backgroundImage = null;
let committedBackground = controls.background.value; // "picture" is committed only once a file has been read.
let selectedModel = null; // Null follows the server's default.
let committedFields = "";
let changeListener = () => {};

/** Return the fields that determine the alpha before rendering. */
export function getPredictionFields() {
  return {
    model: selectedModel,
    detail: controls.detail.checked ? "high" : "standard",
    objects: controls.objects.value,
  };
}

/** Return the fields that determine the output image and its encoding. */
export function getRenderFields() {
  const fields = { kind: controls.kind.value, format: controls.format.value, ...getFramingFields() };
  if (!controls.feather.disabled) fields.feather = controls.feather.value;
  if (fields.kind !== "cutout") return fields;
  fields.shadow = controls.shadow.checked;
  if (committedBackground === "picture") return { ...fields, backdrop: backgroundImage };
  return { ...fields, background: committedBackground === "color" ? controls.color.value : committedBackground };
}

function getFramingFields() {
  const { framing, aspect, margin, width, height, fill, anchor } = controls;
  if (framing.value === "trim") return { crop: true, aspect: aspect.value, margin: `${margin.value}%` };
  if (framing.value !== "canvas") return {};
  return { canvas: `${width.valueAsNumber}x${height.valueAsNumber}`, fill: `${fill.value}%`, anchor: anchor.value };
}

export const getModelName = () => controls.model.value;

/** Update the model list. The first name is the server's default. */
export function setModels(names) {
  if (selectedModel && !names.includes(selectedModel)) {
    showNotice("model", `The server no longer has the model “${selectedModel}”, so ${names[0]} is used.`);
    selectedModel = null;
  }
  if (String([...controls.model.options].map((option) => option.value)) !== String(names)) {
    controls.model.replaceChildren(...names.map((name) => new Option(name, name)));
  }
  controls.model.value = selectedModel ?? names[0];
}

const getValueProperty = (name) => (controls[name].type === "checkbox" ? "checked" : "value");

function updateControls() {
  const kind = controls.kind.value;
  const [original, , canvas] = controls.framing;
  getElement("backgrounds").disabled = controls.shadow.disabled = canvas.disabled = kind !== "cutout";
  controls.feather.disabled = !["cutout", "alpha"].includes(kind);
  original.disabled = kind === "crop";
  if ([...controls.framing].some((radio) => radio.checked && radio.disabled)) controls.framing.value = "trim";
  getElement("trim-options").hidden = controls.framing.value !== "trim";
  getElement("canvas-options").hidden = controls.framing.value !== "canvas";
  controls.color.hidden = controls.background.value !== "color";
  getElement("choose-picture").hidden = controls.background.value !== "picture";
  setText("choose-picture", backgroundImage?.name ?? "Choose a picture");
  for (const label of form.querySelectorAll("[data-unit]")) {
    label.textContent = label.previousElementSibling.value + label.dataset.unit;
  }
  for (const [id, preset] of Object.entries(PRESETS)) {
    const isActive = Object.entries(preset).every(([name, value]) => controls[name][getValueProperty(name)] === value);
    getElement(id).setAttribute("aria-pressed", isActive);
  }
}

const serializeFields = () => JSON.stringify([getPredictionFields(), getRenderFields()]);

function commitChanges() {
  for (const input of [controls.width, controls.height]) if (!input.validity.valid) input.value = input.defaultValue;
  if (controls.background.value !== "picture" || backgroundImage) committedBackground = controls.background.value;
  updateControls();
  if (serializeFields() === committedFields) return;
  committedFields = serializeFields();
  changeListener();
}

function revertBackground() {
  controls.background.value = committedBackground;
  updateControls();
}

async function setBackgroundImage([file]) {
  try {
    backgroundImage = await snapshotFile(file);
  } catch (error) {
    showNotice("background", error.message);
    return revertBackground();
  }
  controls.background.value = "picture";
  committedFields = ""; // Files do not serialize, so a different picture would compare equal.
  commitChanges();
}

/** Call `listener` whenever the fields change. */
export function initializeOptions(listener) {
  changeListener = listener;
  form.oninput = updateControls;
  form.onchange = commitChanges;
  form.onsubmit = (event) => event.preventDefault();
  controls.model.onchange = () => (selectedModel = controls.model.value);
  for (const [id, preset] of Object.entries(PRESETS)) {
    getElement(id).onclick = () => {
      for (const [name, value] of Object.entries(preset)) controls[name][getValueProperty(name)] = value;
      commitChanges();
    };
  }
  form.querySelector("[value=picture]").onclick = () => {
    if (!backgroundImage) getElement("picture").click();
  };
  getElement("choose-picture").onclick = () => getElement("picture").click();
  getElement("picture").oncancel = revertBackground;
  onFilesPicked("picture", setBackgroundImage);
  updateControls();
  committedFields = serializeFields();
}
