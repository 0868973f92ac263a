// Reading, decoding and saving files in the browser.

const snapshots = new WeakMap();

/** Resolve to a copy of `file` that stays readable after the file on disk is moved or deleted. */
export function snapshotFile(file) {
  if (!snapshots.has(file)) {
    const copy = file.arrayBuffer().then(
      (bytes) => new File([bytes], file.name, { type: file.type }),
      () => {
        snapshots.delete(file);
        throw new Error(`“${file.name}” cannot be read. It is a folder, or it was moved or deleted. Choose it again.`);
      },
    );
    snapshots.set(file, copy);
  }
  return snapshots.get(file);
}

/** Resolve to the view {url, width, height} of `blob`, or to null if this browser cannot decode its format. */
export function createView(blob) {
  const image = new Image();
  const url = URL.createObjectURL(blob);
  return new Promise((resolve) => {
    image.onload = () => resolve({ url, width: image.naturalWidth, height: image.naturalHeight });
    image.onerror = () => {
      URL.revokeObjectURL(url);
      resolve(null);
    };
    image.src = url;
  });
}

export function releaseView(view) {
  if (view) URL.revokeObjectURL(view.url);
}

export function saveFile(file) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: file.name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
