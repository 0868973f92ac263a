// The HTTP client. URLs are relative, so that the page also works under a reverse proxy's path prefix.

import { getApiKey, replaceApiKey } from "./auth.js";
import { hideNotice, showNotice } from "./dom.js";

/** The user stopped waiting for a hung server. */
export class CanceledError extends Error {}

const MAX_BUSY_ATTEMPTS = 30;
const HEALTH_INTERVAL_MS = 4000;
const HEALTH_TIMEOUT_MS = 4000;
const activeRequests = new Set();
let healthTimer = null;

/** Resolve to the models and limits of the server. */
export async function fetchServerInfo() {
  return JSON.parse(await (await sendRequest("api/models", { cache: "no-store" })).blob.text());
}

/** Resolve to {blob, width, height, isCutout}: the upright image as the server decodes it, and its full size. */
export async function fetchPreview(file) {
  const { blob, headers } = await postForm("api/preview", { file });
  const [width, height] = headers.get("X-Popout-Size").split("x").map(Number);
  return { blob, width, height, isCutout: headers.get("X-Popout-Cutout") === "true" };
}

/** Resolve to {files, model, hasSubject, milliseconds}. There is one file, or one per object for objects=each. */
export async function fetchPrediction(fields, signal) {
  const isList = fields.objects === "each";
  const response = await postForm("api/predict", fields, signal, isList ? { Accept: "application/json" } : {});
  const { blob, headers } = response;
  return {
    files: isList ? JSON.parse(await blob.text()).files.map(decodeFile) : [createFile(response)],
    model: decodeURIComponent(headers.get("X-Popout-Model")),
    hasSubject: headers.get("X-Popout-Subject") === "found",
    milliseconds: Number(headers.get("Server-Timing")?.match(/work;dur=([\d.]+)/)?.[1] ?? 0),
  };
}

/** Resolve to a ZIP file of the image and its corrected mask. */
export const fetchTrainingPair = async (fields) => createFile(await postForm("api/pair", fields));

/** Resolve to a ZIP file of `files`. */
export const fetchArchive = async (files) => createFile(await postForm("api/archive", { files }));

function createFile({ blob, headers }) {
  const [, ascii, encoded] = headers.get("Content-Disposition").match(/filename="(.*?)"(?:; filename\*=UTF-8''(.*))?/);
  return new File([blob], encoded ? decodeURIComponent(encoded) : ascii, { type: blob.type });
}

function decodeFile({ name, media_type: type, content }) {
  const text = atob(content);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new File([bytes], name, { type });
}

/** An array value repeats its field. Null and undefined values are omitted. */
function postForm(path, fields, signal, headers) {
  const body = new FormData();
  for (const [name, values] of Object.entries(fields)) {
    for (const value of [values ?? []].flat()) body.append(name, value);
  }
  return sendRequest(path, { method: "POST", body, signal, headers });
}

/** Resolve to the {blob, headers} of a successful response, or throw an Error whose message is meant for the user. */
async function sendRequest(path, options) {
  for (let attempt = 1; ; attempt++) {
    const key = getApiKey();
    const { ok, status, headers, blob } = await fetchBody(path, {
      ...options,
      headers: { ...options.headers, ...(key && { "X-API-Key": key }) },
    });
    if (ok) return { blob, headers };
    if (status === 401) {
      await replaceApiKey(key);
    } else if (status === 503 && headers.has("Retry-After") && attempt < MAX_BUSY_ATTEMPTS) {
      await new Promise((resolve) => setTimeout(resolve, 1000 * (Number(headers.get("Retry-After")) || 1)));
    } else {
      const { detail } = await new Response(blob).json().catch(() => ({}));
      throw new Error(detail ?? `The server responded with status ${status}.`);
    }
  }
}

async function fetchBody(path, options) {
  const controller = new AbortController();
  const signal = AbortSignal.any([controller.signal, ...(options.signal ? [options.signal] : [])]);
  let response = null;
  activeRequests.add(controller);
  healthTimer ??= setTimeout(checkHealth, HEALTH_INTERVAL_MS);
  try {
    response = await fetch(path, { ...options, signal });
    return { ok: response.ok, status: response.status, headers: response.headers, blob: await response.blob() };
  } catch {
    if (signal.aborted) throw new CanceledError("The server did not respond, and the request was canceled.");
    if (response) throw new Error("The connection was lost during the download.");
    throw new Error("The server cannot be reached. Is it still running?");
  } finally {
    activeRequests.delete(controller);
    if (!activeRequests.size) hideNotice("health");
  }
}

/** Tell a slow request from a hung server: /health does not wait for the workers. Repeats while requests are active. */
async function checkHealth() {
  if (activeRequests.size) {
    const error = await fetch("health", { cache: "no-store", signal: AbortSignal.timeout(HEALTH_TIMEOUT_MS) }).then(
      () => null,
      (reason) => reason,
    );
    if (error && activeRequests.size) {
      const run = () => activeRequests.forEach((controller) => controller.abort());
      showNotice("health", "The server is not responding. Work continues if it recovers.", {
        label: "Stop waiting",
        run,
      });
    } else {
      hideNotice("health");
    }
  }
  healthTimer = activeRequests.size ? setTimeout(checkHealth, HEALTH_INTERVAL_MS) : null;
}
