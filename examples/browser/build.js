// Copies the page, the runtime and the models into one directory of static files: node build.js [OUTPUT_DIRECTORY]

import { copyFileSync, mkdirSync } from "node:fs";
import { basename, join } from "node:path";

const SOURCE_FILES = [
  "index.html",
  "main.js",
  "popout.js",
  "node_modules/onnxruntime-web/dist/ort.wasm.bundle.min.mjs",
  "node_modules/onnxruntime-web/dist/ort-wasm-simd-threaded.wasm",
  "../../src/popout/models/fast.onnx",
  "../../src/popout/models/accurate.onnx",
];
const outputDirectory = process.argv[2] ?? "dist";

mkdirSync(outputDirectory, { recursive: true });
for (const path of SOURCE_FILES) copyFileSync(new URL(path, import.meta.url), join(outputDirectory, basename(path)));
