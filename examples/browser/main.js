// The example page: pick an image, and draw it with its saliency map as the alpha channel.

import { loadModel, predictMap } from "./popout.js";

const form = document.querySelector("form");
const canvas = document.querySelector("canvas");
const models = new Map();

function createMaskCanvas(map, size) {
  const imageData = new ImageData(size, size);
  map.forEach((probability, index) => (imageData.data[4 * index + 3] = 255 * probability));
  const maskCanvas = new OffscreenCanvas(size, size);
  maskCanvas.getContext("2d").putImageData(imageData, 0, 0);
  return maskCanvas;
}

async function drawCutout(file, modelName) {
  const bitmap = await createImageBitmap(file);
  if (!models.has(modelName)) models.set(modelName, await loadModel(`${modelName}.onnx`));
  const model = models.get(modelName);
  const { width, height } = bitmap;
  const context = Object.assign(canvas, { width, height }).getContext("2d", { willReadFrequently: true });
  context.drawImage(bitmap, 0, 0);
  const map = await predictMap(model, context.getImageData(0, 0, width, height));
  context.globalCompositeOperation = "destination-in";
  context.drawImage(createMaskCanvas(map, model.size), 0, 0, width, height);
}

form.onchange = async () => {
  const { controls, image, model, status } = form.elements;
  if (!image.files.length) return;
  controls.disabled = canvas.hidden = true;
  status.value = "Working…";
  try {
    await drawCutout(image.files[0], model.value);
    canvas.hidden = false;
    status.value = "Done. Right-click the image to save it.";
  } catch (error) {
    status.value = `Failed: ${error.message}`;
  }
  controls.disabled = false;
};
