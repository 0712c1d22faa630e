import { postToUrl } from "./http.js";

document.querySelector("form")?.addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    await postToUrl("login", Object.fromEntries(new FormData(event.target)));
    const url = new URL(location);
    url.searchParams.delete("token");
    history.replaceState(null, "", url);
    location.reload();
  } catch (error) {
    document.querySelector("[role=alert]").textContent = error.message;
  }
});

// Disabled until the handler is attached: on a slow connection the browser would otherwise submit the form itself.
document.querySelector("button")?.removeAttribute("disabled");
