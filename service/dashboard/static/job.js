// Polls an active job. When the job ends, the page reloads so that the server renders the result.

import { requestJson, runAction } from "./api.js";
import { drawCurves } from "./curve.js";
import { formatNumber } from "./elements.js";

const POLL_INTERVAL_MS = 400;

const card = document.querySelector("#job");
const svg = card.querySelector("#curve");
const { url } = card.dataset;
let curves = [];

async function showHistory() {
  ({ curves } = await requestJson("GET", `${url}/history`));
  if (!curves.length) return;
  drawCurves(svg, curves);
  card.querySelector("#curve-caption").textContent =
    curves.length > 1 ? `One curve for each of the ${curves.length} classes.` : "";
}

async function showProgress() {
  const { status, progress, ended_at: endedAt } = await requestJson("GET", url);
  if (endedAt) return location.reload();
  const badge = document.querySelector("#status");
  // A screen reader announces every update, even one that leaves the text unchanged.
  if (badge.textContent !== status) {
    Object.assign(badge, { textContent: status, className: `badge ${status}` });
  }
  card.querySelector("progress").value = progress.fraction;
  card.querySelector("#iteration").textContent = progress.iteration.toLocaleString("en");
  card.querySelector("#cost").textContent = formatNumber(progress.cost);
  await showHistory();
}

new ResizeObserver(() => drawCurves(svg, curves)).observe(svg);
await runAction(card, showHistory);
while ("active" in card.dataset) {
  await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
  if (!document.hidden) await runAction(card, showProgress);
}
