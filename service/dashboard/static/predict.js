// The prediction form: shows the result, its contributions, and the equivalent curl command.

import { onSubmit, requestJson } from "./api.js";
import { createElement, formatNumber } from "./elements.js";

const MAX_CLASSES = 5;
const MAX_CONTRIBUTIONS = 8;

const form = document.querySelector("#predict form");
const getElement = (id) => document.getElementById(id);

async function readFeature(field) {
  if (field.type === "file") return (await field.files[0].bytes()).toBase64();
  if (field.value === "") return null;
  return field.type === "number" ? field.valueAsNumber : field.value;
}

async function readJsonRow(textarea) {
  const { schema: schemaUrl } = textarea.dataset;
  textarea.value ||= JSON.stringify((await requestJson("GET", schemaUrl)).examples[0]);
  return JSON.parse(textarea.value);
}

async function readRow() {
  if (getElement("row")) return readJsonRow(getElement("row"));
  const entries = [...form.querySelectorAll("[data-feature]")].map(async (field) => [
    JSON.parse(field.dataset.feature),
    await readFeature(field.querySelector("label").control),
  ]);
  return Object.fromEntries(await Promise.all(entries));
}

function formatCurlCommand(body) {
  const quoteShell = (text) => `'${text.replaceAll("'", `'\\''`)}'`;
  const key = "needsKey" in form.dataset ? ['-H "Authorization: Bearer $LOGITD_KEY"'] : [];
  const json = `--json ${quoteShell(JSON.stringify(body))}`;
  return [`curl ${quoteShell(form.action)}`, ...key, json].join(" \\\n  ");
}

/** Returns a table row with a bar that spans the fractions `from` to `to` of its cell. */
function createBarRow(name, text, from, to, className) {
  const bar = createElement("span", className);
  bar.style.marginLeft = `${from * 100}%`;
  bar.style.width = `${(to - from) * 100}%`;
  const heading = Object.assign(createElement("th", "", name), { scope: "row" });
  const cells = [createElement("td", "track", bar), createElement("td", "end", text)];
  return createElement("tr", "", heading, ...cells);
}

function formatProbability(probability) {
  if (probability < 0.001) return "< 0.1%";
  return probability > 0.999 ? "> 99.9%" : `${(probability * 100).toFixed(1)}%`;
}

function createProbabilityRows(probabilities) {
  return Object.entries(probabilities)
    .toSorted((a, b) => b[1] - a[1])
    .slice(0, MAX_CLASSES)
    .map(([label, probability]) =>
      createBarRow(label, formatProbability(probability), 0, probability, "probability"),
    );
}

/** Returns rows for the largest absolute `contributions`, and one row for the sum of the rest. */
function createContributionRows(contributions) {
  const sorted = Object.entries(contributions).toSorted((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
  const isTruncated = sorted.length > MAX_CONTRIBUTIONS + 1;
  const largest = isTruncated ? sorted.slice(0, MAX_CONTRIBUTIONS) : sorted;
  const rest = sorted.slice(largest.length).map(([, amount]) => amount);
  if (rest.length) largest.push([`${rest.length} others`, rest.reduce((sum, x) => sum + x, 0)]);
  const span = 2 * Math.max(0.1, ...largest.map(([, amount]) => Math.abs(amount)));
  return largest.map(([name, amount]) => {
    const [from, to] = [Math.min, Math.max].map((end) => 0.5 + end(0, amount / span));
    const text = `${amount < 0 ? "−" : "+"}${Math.abs(amount).toFixed(2)}`;
    return createBarRow(name, text, from, to, amount < 0 ? "down" : "up");
  });
}

function showPrediction({ positive, warnings, predictions: [prediction] }) {
  getElement("label").textContent = prediction.label;
  getElement("probabilities").replaceChildren(...createProbabilityRows(prediction.probabilities));
  const warningItems = warnings.map(({ message }) => createElement("li", "", message));
  getElement("input-warnings").replaceChildren(...warningItems);
  getElement("input-warnings").hidden = !warnings.length;
  getElement("explained-class").textContent = positive ?? prediction.label;
  getElement("baseline").textContent = formatNumber(prediction.baseline, 3);
  getElement("logit").textContent = formatNumber(prediction.logit, 3);
  getElement("contributions").replaceChildren(...createContributionRows(prediction.contributions));
  getElement("words").replaceChildren(...createContributionRows(prediction.words ?? {}));
  getElement("words-caption").hidden = !getElement("words").rows.length;
  getElement("result-placeholder").hidden = true;
  getElement("result").hidden = false;
}

onSubmit(form, async () => {
  const body = { model: form.dataset.model, instances: [await readRow()] };
  showPrediction(await requestJson("POST", form.action, { json: { ...body, explain: true } }));
  getElement("curl").textContent = formatCurlCommand(body);
  getElement("copy").textContent = "Copy";
  getElement("label").scrollIntoView({ block: "nearest" });
});

getElement("copy").addEventListener("click", async () => {
  try {
    await navigator.clipboard.writeText(getElement("curl").textContent);
    getElement("copy").textContent = "Copied";
  } catch {
    // The Clipboard API is unavailable over plain HTTP.
    getSelection().selectAllChildren(getElement("curl"));
    getElement("copy").textContent = "Selected: press Ctrl+C";
  }
});
