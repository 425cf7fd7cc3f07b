// The access token. It arrives in the URL fragment, which browsers do not send, or is typed into a dialog.

import { getElement, setText } from "./dom.js";

const STORAGE_KEY = "crowdtally.token";
let pendingPrompt = null;

export const getToken = () => sessionStorage.getItem(STORAGE_KEY);

export function readTokenFromUrl() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  sessionStorage.setItem(STORAGE_KEY, token);
  history.replaceState(null, "", location.pathname);
}

/** Resolve when the dialog closes. Concurrent requests share one dialog. */
export function promptForToken() {
  pendingPrompt ??= new Promise((resolve) => {
    const dialog = getElement("token-dialog");
    const input = getElement("token-input");
    const cause = getToken() ? "That token was not accepted. " : "";
    setText(getElement("token-message"), `${cause}Enter the token that crowdtally serve was started with, or printed.`);
    input.value = "";
    dialog.onclose = () => {
      if (input.validity.valid) sessionStorage.setItem(STORAGE_KEY, input.value.trim());
      pendingPrompt = null;
      resolve();
    };
    dialog.showModal();
  });
  return pendingPrompt;
}
