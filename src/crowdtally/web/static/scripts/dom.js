// DOM helpers. Text reaches the page only through textContent and attributes, never as markup.

export const getElement = (id) => document.getElementById(id);

/** Write only on change, so that a live region does not announce the same text again. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Show `element` with `text`, or hide it if `text` is empty. */
export function setMessage(element, text) {
  element.hidden = !text;
  setText(element, text ?? "");
}

/** Set an input's value, unless the user is typing in it. */
export function setValue(input, value) {
  if (input !== document.activeElement) input.value = value ?? "";
}

/** Give `container` one clone of a template per item. Rows are reused, so keyboard focus survives a render. */
export function renderRows(container, templateId, items, renderRow) {
  while (container.children.length > items.length) container.lastElementChild.remove();
  while (container.children.length < items.length) {
    container.append(getElement(templateId).content.firstElementChild.cloneNode(true));
  }
  items.forEach((item, index) => renderRow(container.children[index], item, index));
}

export const renderNotices = (container, messages) => renderRows(container, "notice-template", messages, setText);

/** Call `handler(rowIndex, control)` for events of `type` on the controls of `container` that match `selector`. */
export function listenToRows(container, type, selector, handler) {
  container.addEventListener(type, ({ target }) => {
    const control = target.closest(selector);
    if (control)
      handler(
        [...container.children].findIndex((row) => row.contains(control)),
        control,
      );
  });
}

export function listenToRadios(name, handler) {
  for (const input of document.getElementsByName(name)) input.addEventListener("change", () => handler(input.value));
}

export function checkRadio(name, value) {
  for (const input of document.getElementsByName(name)) input.checked = input.value === value;
}

export function showError(message) {
  getElement("toast").hidden = !message;
  setText(getElement("toast-text"), message);
}

/** Run the async `action` on click, one at a time, and pass its error to `reportError`. */
export function bindAction(id, action, reportError = showError) {
  const button = getElement(id);
  button.addEventListener("click", async () => {
    if (button.ariaBusy === "true") return;
    button.ariaBusy = "true";
    reportError("");
    try {
      await action();
    } catch (error) {
      reportError(error.message);
    } finally {
      button.ariaBusy = "false";
    }
  });
}
