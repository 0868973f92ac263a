// DOM helpers and the notice bar.

export const getElement = (id) => document.getElementById(id);

export const clamp = (value, min, max) => Math.max(min, Math.min(max, value));

/** Write only on a change, because a screen reader announces every write to a live region. */
export function setText(id, text) {
  if (getElement(id).textContent !== text) getElement(id).textContent = text;
}

/** Set each attribute that differs, and remove those whose value is null or undefined. */
export function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null) element.removeAttribute(name);
    else if (element.getAttribute(name) !== String(value)) element.setAttribute(name, value);
  }
  return element;
}

export function createSvgElement(tagName, attributes) {
  return setAttributes(document.createElementNS("http://www.w3.org/2000/svg", tagName), attributes);
}

/** Call `listener(files)` when files are picked, and reset the input so that the same file can be picked again. */
export function onFilesPicked(id, listener) {
  getElement(id).onchange = ({ target }) => {
    const files = [...target.files];
    target.value = "";
    if (files.length) listener(files);
  };
}

/** Show `message`, with a button if `action` is {label, run}. `topic` identifies the notice for `hideNotice`. */
export function showNotice(topic, message, action = null) {
  const button = getElement("notice-action");
  getElement("notice").dataset.topic = topic;
  getElement("notice").hidden = false;
  setText("notice-text", message);
  button.textContent = action?.label ?? "Dismiss";
  button.onclick = () => {
    hideNotice(topic);
    action?.run();
  };
}

export function hideNotice(topic) {
  if (getElement("notice").dataset.topic === topic) getElement("notice").hidden = true;
}
