// Downloading one result, a ZIP of the batch, or a training pair.

import { batch, filterPhotos, getPhotoFields, notifyBatchChange, refreshServerInfo } from "./batch.js";
import { fetchArchive, fetchTrainingPair } from "./client.js";
import { getElement, hideNotice, setText, showNotice } from "./dom.js";
import { saveFile } from "./files.js";

const MULTIPART_OVERHEAD_BYTES = 1000; // An upper bound for the headers of one file.
let isArchiving = false;

const getArchivedPhotos = () => filterPhotos("done").filter((photo) => photo.result.hasSubject);

export function renderDownloads() {
  const { photos, selected } = batch;
  const pendingCount = filterPhotos("waiting", "working").length;
  const archivedCount = getArchivedPhotos().length;
  const fileCount = selected?.result?.files.length ?? 0;
  const isOutdated = selected?.state === "failed" && fileCount > 0;
  getElement("download").disabled = !fileCount || !(selected.state === "done" || isOutdated);
  setText("download", isOutdated ? "Download previous" : fileCount > 1 ? `Download ${fileCount} objects` : "Download");

  getElement("download-all").hidden = photos.length < 2;
  getElement("download-all").disabled = pendingCount > 0 || !archivedCount;
  const progress = pendingCount
    ? `${photos.length - pendingCount} of ${photos.length} done`
    : isArchiving && "Zipping…";
  const scope = archivedCount < photos.length ? `${archivedCount} of ${photos.length}` : `all ${archivedCount}`;
  setText("download-all", progress || `ZIP of ${scope}`);
}

/** Split `files` into groups that are each within the server's limits for one archive. */
function partitionFiles(files, { max_archive_bytes: maxBytes, max_archive_files: maxFiles }) {
  const groups = [];
  let byteCount = Infinity;
  for (const file of files) {
    const size = file.size + MULTIPART_OVERHEAD_BYTES;
    if (byteCount + size > maxBytes || groups.at(-1).length === maxFiles) {
      groups.push([]);
      byteCount = 0;
    }
    groups.at(-1).push(file);
    byteCount += size;
  }
  return groups;
}

async function downloadArchive(results) {
  if (isArchiving) return;
  isArchiving = true;
  hideNotice("download");
  notifyBatchChange();
  try {
    const groups = partitionFiles(
      results.flatMap(({ files }) => files),
      await refreshServerInfo(),
    );
    for (const [index, files] of groups.entries()) {
      const archive = await fetchArchive(files);
      saveFile(groups.length > 1 ? new File([archive], `popout-${index + 1}-of-${groups.length}.zip`) : archive);
    }
    for (const result of results) result.isDownloaded = true;
  } catch (error) {
    showNotice("download", `The ZIP was not created. ${error.message}`);
  }
  isArchiving = false;
  notifyBatchChange();
}

function downloadSelectedPhoto() {
  const { result } = batch.selected;
  if (result.files.length > 1) return downloadArchive([result]);
  saveFile(result.files[0]);
  result.isDownloaded = true;
}

/** Download the ZIP, after listing the photos that it omits if there are any. */
function confirmArchive() {
  const archivedPhotos = getArchivedPhotos();
  const omittedPhotos = batch.photos.filter((photo) => !archivedPhotos.includes(photo));
  const download = () => downloadArchive(archivedPhotos.map(({ result }) => result));
  if (!omittedPhotos.length) return download();
  const createItem = ({ file, error }) => {
    const item = document.createElement("li");
    item.append(
      Object.assign(document.createElement("b"), { textContent: file.name }),
      error ?? "No subject was found.",
    );
    return item;
  };
  setText(
    "archive-title",
    `The ZIP leaves out ${omittedPhotos.length} ${omittedPhotos.length > 1 ? "photos" : "photo"}`,
  );
  setText("archive-confirm", `Download the other ${archivedPhotos.length}`);
  getElement("archive-omissions").replaceChildren(...omittedPhotos.map(createItem));
  getElement("archive-confirm").onclick = download;
  getElement("archive-dialog").showModal();
}

async function downloadTrainingPair() {
  try {
    const fields = await getPhotoFields(batch.selected);
    saveFile(await fetchTrainingPair({ ...fields, objects: fields.objects === "each" ? "all" : fields.objects }));
  } catch (error) {
    showNotice("download", `The training data was not created. ${error.message}`);
  }
}

function warnBeforeUnload(event) {
  const isUnsaved = ({ state, result }) => ["waiting", "working"].includes(state) || (result && !result.isDownloaded);
  if (batch.photos.some(isUnsaved)) event.preventDefault();
}

export function initializeDownloads() {
  getElement("download").onclick = downloadSelectedPhoto;
  getElement("download-all").onclick = confirmArchive;
  getElement("save-pair").onclick = downloadTrainingPair;
  addEventListener("beforeunload", warnBeforeUnload);
}
