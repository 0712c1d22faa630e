// The HTTP client. Every URL is relative, so that the app works under a proxy's path prefix.

const csrfToken = document.querySelector("meta[name=csrf]").content;
const storeId = document.querySelector("#store option[selected]")?.value;

export function buildUrl(endpoint, parameters = {}) {
  const entries = Object.entries({ store: storeId, ...parameters }).filter(([, value]) => value != null);
  return `api/${endpoint}?${new URLSearchParams(entries)}`;
}

async function fetchJson(url, options) {
  const networkError = options ? "The server did not respond, so the change may not be saved." : "The server did not respond.";
  const response = await fetch(url, options).catch(() => null);
  const content = await response?.json().catch(() => undefined);
  if (!response?.ok || content === undefined) throw new Error(content?.error ?? (response?.status === 500 ? "Internal server error: see the server's log." : networkError));
  return content;
}

export const getApi = (endpoint, parameters) => fetchJson(buildUrl(endpoint, parameters));

export function postToUrl(url, content = {}) {
  const isFile = content instanceof Blob;
  const headers = { "X-CSRF-Token": csrfToken, "Content-Type": isFile ? "application/octet-stream" : "application/json" };
  return fetchJson(url, { method: "POST", headers, body: isFile ? content : JSON.stringify(content) });
}

export const postApi = (endpoint, content) => postToUrl(buildUrl(endpoint), content);

// Returns a function that awaits a request, and resolves to null if it has since been called with a newer one.
export function createStaleFilter() {
  let latestId = 0;
  return async (request) => {
    const requestId = ++latestId;
    const result = await request.catch((error) => {
      if (requestId === latestId) throw error;
    });
    return requestId === latestId ? result : null;
  };
}
