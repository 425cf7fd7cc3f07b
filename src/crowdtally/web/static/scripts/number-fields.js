// Number fields. Refused text takes its value's position in the scene, so it is undone, moved and removed with it, and
// no result can use the earlier value.

import { getElement, setMessage, setValue } from "./dom.js";
import { formatFieldValue, parseQuantity, QUANTITIES } from "./numbers.js";

let messageCount = 0;

/** Return a number, undefined for a blank field, or `{ refusedText, error }`. */
export function readNumberField(input) {
  try {
    const value = parseQuantity(input.value, QUANTITIES[input.dataset.quantity]);
    input.value = formatFieldValue(value);
    return value;
  } catch (error) {
    return { refusedText: input.value, error: error.message };
  }
}

export const hasRefusedText = (value) =>
  value instanceof Object && ("refusedText" in value || Object.values(value).some(hasRefusedText));

/** Return the element that describes `input`. It is created below the input's row on first use. */
function getMessageElement(input) {
  if (!input.hasAttribute("aria-describedby")) {
    const id = `field-message-${++messageCount}`;
    const message = Object.assign(document.createElement("p"), { id, className: "notice error", role: "alert" });
    input.closest(".number-fields").append(message);
    input.setAttribute("aria-describedby", id);
  }
  return getElement(input.getAttribute("aria-describedby"));
}

export function renderNumberField(input, value) {
  setValue(input, value?.refusedText ?? formatFieldValue(value));
  input.ariaInvalid = String(Boolean(value?.error));
  setMessage(getMessageElement(input), value?.error);
}
