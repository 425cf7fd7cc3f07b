// Requests to the server. Paths are relative, so the page also works under a reverse proxy's prefix.

import { getToken, promptForToken } from "./token.js";

const MAX_BUSY_RETRY_COUNT = 120;

export class RequestError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const waitSeconds = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

async function fetchWithToken(path, options) {
  const token = getToken();
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  try {
    return await fetch(path, { ...options, headers });
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new RequestError("The server did not answer. Check that crowdtally serve is still running.");
  }
}

/** Return the response. Asks for a token on 401, waits and retries on 503, and throws a RequestError otherwise. */
export async function sendRequest(path, options = {}) {
  for (let retryCount = 0; ; retryCount++) {
    const response = await fetchWithToken(path, options);
    if (response.ok) return response;
    const body = await response.json().catch(() => ({}));
    if (response.status === 401) {
      await promptForToken();
    } else if (response.status === 503 && options.method === "POST" && retryCount < MAX_BUSY_RETRY_COUNT) {
      await waitSeconds(Number(response.headers.get("Retry-After")) || 1);
    } else {
      throw new RequestError(body.error ?? `The server answered with status ${response.status}.`, response.status);
    }
  }
}

export const getJson = async (path, options) => (await sendRequest(path, options)).json();

/** Fields whose value is null or undefined are omitted. */
export function postForm(path, fields, signal) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) if (value != null) body.append(name, value);
  return sendRequest(path, { method: "POST", body, signal });
}

export function postJson(path, value) {
  const headers = { "Content-Type": "application/json" };
  return sendRequest(path, { method: "POST", headers, body: JSON.stringify(value) });
}
