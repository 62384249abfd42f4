// The training form: builds a job request from the target, the column table and the options.

import { onSubmit, requestJson } from "./api.js";
import { readOptions } from "./options.js";

const form = document.querySelector("#train");
const target = form.querySelector("#target");
const columns = [...form.querySelectorAll("[data-column]")].map((row) => ({
  name: row.dataset.column,
  checkbox: row.querySelector("input"),
  typeSelect: row.querySelector("select"),
  targetBadge: row.querySelector("[data-target]"),
}));

function updateTargetRow() {
  for (const { name, checkbox, typeSelect, targetBadge } of columns) {
    checkbox.hidden = typeSelect.disabled = name === target.value;
    targetBadge.hidden = !checkbox.hidden;
  }
}

target.addEventListener("change", updateTargetRow);
addEventListener("pageshow", updateTargetRow);
updateTargetRow();

// An identifier is excluded until the user selects another type.
for (const { checkbox, typeSelect } of columns.filter(({ checkbox }) => checkbox.disabled)) {
  typeSelect.addEventListener("change", () => {
    checkbox.checked = Boolean(typeSelect.value);
    checkbox.disabled = !checkbox.checked;
  });
}

onSubmit(form, async () => {
  const features = columns.filter(({ name }) => name !== target.value);
  const excluded = features.filter(({ checkbox }) => !checkbox.checked && !checkbox.disabled);
  const retyped = features.filter(({ typeSelect }) => typeSelect.value);
  const json = {
    dataset: form.dataset.dataset,
    target: target.value,
    exclude: excluded.map(({ name }) => name),
    types: Object.fromEntries(retyped.map(({ name, typeSelect }) => [name, typeSelect.value])),
    ...readOptions(form),
  };
  const job = await requestJson("POST", form.action, { json });
  location.assign(`${form.dataset.listUrl}/${job.id}`);
});
