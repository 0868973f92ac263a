// The API key, which is stored until the tab closes.

import { getElement, setText } from "./dom.js";

const STORAGE_KEY = "popout-key";
let pendingPrompt = null;

export class UnauthorizedError extends Error {}

export const getApiKey = () => sessionStorage.getItem(STORAGE_KEY);

/** Resolve once there is a key other than `rejectedKey` to try. Concurrent requests share one dialog. */
export async function replaceApiKey(rejectedKey) {
  if (getApiKey() !== rejectedKey) return; // The request was sent before the current key was entered.
  pendingPrompt ??= promptForKey(rejectedKey !== null).finally(() => (pendingPrompt = null));
  await pendingPrompt;
}

function promptForKey(wasRejected) {
  const dialog = getElement("key-dialog");
  const hint = "Ask the person who runs the server. The key is stored until you close this tab.";
  setText("key-hint", wasRejected ? "The server rejected that key." : hint);
  getElement("key").value = dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve, reject) => {
    dialog.onclose = () => {
      if (!dialog.returnValue) return reject(new UnauthorizedError("This server requires its API key."));
      sessionStorage.setItem(STORAGE_KEY, getElement("key").value.trim());
      resolve();
    };
  });
}
