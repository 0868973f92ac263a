// The entry point: connects the views to the batch, and accepts picked, dropped and pasted files.

import { addFiles, batch, enqueuePhotos, onBatchChange, refreshServerInfo } from "./batch.js";
import { getElement, onFilesPicked, showNotice } from "./dom.js";
import { initializeDownloads, renderDownloads } from "./downloads.js";
import { initializeOptions } from "./options.js";
import { initializeStage, renderStage } from "./stage.js";
import { focusSelectedThumbnail, initializeTray, renderTray } from "./tray.js";

function handleDrag(event) {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") addFiles(event.dataTransfer.files);
}

function connectToServer() {
  refreshServerInfo().catch((error) =>
    showNotice("connection", error.message, { label: "Try again", run: connectToServer }),
  );
}

initializeOptions(() => enqueuePhotos(batch.photos));
initializeStage();
initializeTray();
initializeDownloads();
for (const render of [renderTray, renderStage, renderDownloads]) onBatchChange(render);

for (const type of ["dragover", "dragleave", "drop"]) addEventListener(type, handleDrag);
addEventListener("paste", (event) => addFiles(event.clipboardData.files));
addEventListener("focus", () => {
  if (batch.serverInfo) refreshServerInfo().catch(() => {}); // The next action reports a server that is down.
});
getElement("choose").onclick = getElement("add").onclick = () => getElement("picker").click();
onFilesPicked("picker", (files) => {
  const wasEmpty = !batch.selected;
  addFiles(files);
  if (wasEmpty) focusSelectedThumbnail(); // The focused button is now hidden.
});
connectToServer();
