// Runs a popout model file in the browser, with ONNX Runtime's WebAssembly build.

import * as ort from "./ort.wasm.bundle.min.mjs";

// The built-in models' values. For another model, see `popout models FILE --json`.
const MEAN = [0.485, 0.456, 0.406];
const STD = [0.229, 0.224, 0.225];

/** Resolve to a model, {session, size}, where `size` is the side of the network's square input. */
export async function loadModel(url) {
  const session = await ort.InferenceSession.create(url);
  return { session, size: session.inputMetadata[0].shape[2] };
}

/** Resolve to the saliency map of an ImageData: a Float32Array of size * size probabilities that spans the image. */
export async function predictMap({ session, size }, imageData) {
  const photos = new ort.Tensor("float32", preprocessImage(imageData, size), [1, 3, size, size]);
  const { maps } = await session.run({ photos }, ["maps"]);
  return maps.data;
}

/** Resize RGBA pixels to the square and normalize them. A canvas would resize differently in every browser. */
function preprocessImage({ data, width, height }, size) {
  const input = new Float32Array(3 * size * size);
  const columnWeights = computeResizeWeights(width, size);
  computeResizeWeights(height, size).forEach((rows, y) => {
    columnWeights.forEach((columns, x) => {
      for (let channel = 0; channel < 3; channel++) {
        let value = 0;
        for (const row of rows) {
          for (const column of columns) {
            value += row.weight * column.weight * data[4 * (row.index * width + column.index) + channel];
          }
        }
        input[(channel * size + y) * size + x] = (Math.round(value) / 255 - MEAN[channel]) / STD[channel];
      }
    });
  });
  return input;
}

/** Return each output pixel's [{index, weight}] along one axis: by area to downscale, and linear to upscale. */
function computeResizeWeights(inputLength, outputLength) {
  const scale = inputLength / outputLength;
  const span = Math.max(1, scale); // A span of one input pixel is linear interpolation.
  return Array.from({ length: outputLength }, (_, outputIndex) => {
    const start = (outputIndex + 0.5) * scale - span / 2;
    const weights = [];
    for (let index = Math.floor(start); index < start + span; index++) {
      const overlap = Math.min(index + 1, start + span) - Math.max(index, start);
      weights.push({ index: Math.max(0, Math.min(inputLength - 1, index)), weight: overlap / span });
    }
    return weights;
  });
}
