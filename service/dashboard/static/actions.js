// Buttons that send one API request and reload the page: cancel, promote, roll back, sign out.
// A button that deletes the page's resource navigates to its `data-redirect` URL instead.

import { requestJson, runAction } from "./api.js";

for (const button of document.querySelectorAll("[data-request]")) {
  const { request: requestLine, body, confirm: confirmation, redirect } = button.dataset;
  button.addEventListener("click", async () => {
    if (confirmation && !confirm(confirmation)) return;
    await runAction(document.querySelector("main"), async () => {
      await requestJson(...requestLine.split(" "), { body });
      if (redirect) location.replace(redirect);
      else location.reload();
    });
    document.querySelector("#problem").scrollIntoView({ block: "nearest" });
  });
  button.disabled = false;
}

// Behind a proxy, the server does not know its public origin.
for (const span of document.querySelectorAll("[data-origin]")) span.textContent = location.origin;
