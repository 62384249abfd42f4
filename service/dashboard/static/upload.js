// The upload form: sends a chosen or dropped file, and opens the new dataset.

import { requestJson, runAction } from "./api.js";
import { readOptions } from "./options.js";

const form = document.querySelector("#upload");
const fileInput = form.querySelector("[type=file]");
const statusLine = form.querySelector(".busy");

async function uploadFile(files) {
  if (files.length !== 1) throw new Error("Choose one file.");
  const body = new FormData();
  body.set("file", files[0]);
  statusLine.querySelector("span").textContent = `Reading ${files[0].name}…`;
  statusLine.hidden = false;
  // Without this reset, choosing the same file again with other options fires no event.
  fileInput.value = "";
  try {
    const query = new URLSearchParams(readOptions(form));
    const dataset = await requestJson("POST", `${form.action}?${query}`, { body });
    location.assign(`${form.dataset.listUrl}/${dataset.id}`);
  } finally {
    statusLine.hidden = true;
  }
}

fileInput.addEventListener("change", () => runAction(form, () => uploadFile([...fileInput.files])));

// The whole page is the drop target, because the browser opens a file that is dropped elsewhere.
addEventListener("dragover", (event) => {
  event.preventDefault();
  form.classList.add("dragging");
});
addEventListener("dragleave", () => form.classList.remove("dragging"));
addEventListener("drop", (event) => {
  event.preventDefault();
  form.classList.remove("dragging");
  runAction(form, () => uploadFile([...event.dataTransfer.files]));
});
