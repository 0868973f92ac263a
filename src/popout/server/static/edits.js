// A photo's undo history. Coordinates are pixels of the upright, full-size image.
//
// An edit is one of {type: "keep" | "remove", point}, {type: "box", box}, {type: "erase" | "restore", radius, points},
// {type: "mask" | "depth", file}, {type: "resegment"} and {type: "reset"}.

export class EditHistory {
  #edits = [];
  #undoneEdits = [];

  get canUndo() {
    return this.#edits.length > 0;
  }

  get canRedo() {
    return this.#undoneEdits.length > 0;
  }

  /** Identifies the position in the history. */
  get lastEdit() {
    return this.#edits.at(-1);
  }

  add(edit) {
    this.#edits.push(edit);
    this.#undoneEdits = [];
  }

  undo() {
    this.#undoneEdits.push(this.#edits.pop());
  }

  redo() {
    this.#edits.push(this.#undoneEdits.pop());
  }

  /** Return the edits in effect: a reset or a mask supersedes the earlier corrections, but not the depth map. */
  getActiveEdits() {
    const start = this.#edits.findLastIndex(({ type }) => type === "reset" || type === "mask");
    return this.#edits.filter(({ type }, index) => type === "depth" || (index >= start && type !== "reset"));
  }

  /** Return {keep, remove, box, strokes, mask, depth, resegment}. */
  getState() {
    const filterEdits = (...types) => this.getActiveEdits().filter(({ type }) => types.includes(type));
    return {
      keep: filterEdits("keep").map(({ point }) => point),
      remove: filterEdits("remove").map(({ point }) => point),
      box: filterEdits("box").at(-1)?.box,
      strokes: filterEdits("erase", "restore"),
      mask: filterEdits("mask").at(-1)?.file,
      depth: filterEdits("depth").at(-1)?.file,
      resegment: filterEdits("resegment").length > 0,
    };
  }

  /** Return the form fields of /api/predict. */
  getFields() {
    const { keep, remove, box, strokes, ...otherFields } = this.getState();
    return {
      ...otherFields,
      keep: keep.map(String),
      remove: remove.map(String),
      box: box?.join(),
      strokes: strokes.length ? new File([JSON.stringify(strokes)], "strokes.json") : null,
    };
  }
}
