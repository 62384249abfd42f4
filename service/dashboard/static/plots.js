// Reloads a plot when one of its controls changes, with the controls as query parameters.

import { runAction, sendRequest } from "./api.js";

for (const plot of document.querySelectorAll(".plot")) {
  const image = plot.querySelector("img");
  const darkSource = plot.querySelector("source");

  function applyControls(baseUrl) {
    const url = new URL(baseUrl, location.href);
    for (const { name, value } of plot.querySelectorAll("[name]")) {
      if (value) url.searchParams.set(name, value);
      else url.searchParams.delete(name);
    }
    return url.href;
  }

  function showLoadResult(isLoaded) {
    image.classList.toggle("failed-image", !isLoaded);
    // An <img> does not expose an error response, so the request is repeated to read it.
    if (isLoaded) plot.querySelector("[role=alert]").hidden = true;
    else runAction(plot, () => sendRequest("GET", image.currentSrc));
  }

  plot.addEventListener("change", () => {
    darkSource.srcset = applyControls(darkSource.srcset);
    image.src = applyControls(image.src);
  });
  image.addEventListener("load", () => showLoadResult(true));
  image.addEventListener("error", () => showLoadResult(false));
  if (image.complete && image.currentSrc && !image.naturalWidth) showLoadResult(false);
}
