// The chart of a job's cost history.

import { createSvgElement, formatNumber } from "./elements.js";

const MARGIN = { left: 64, right: 24, top: 12, bottom: 28 };
const MAX_MARKERS = 40;

/** Returns about `targetCount` evenly spaced round values, from 0 to at least `maxValue`. */
function computeTicks(maxValue, targetCount, minStep = 0) {
  const exactStep = (maxValue || 1) / targetCount;
  const power = 10 ** Math.floor(Math.log10(exactStep));
  const multiplier = [1, 2, 5, 10].find((candidate) => candidate * power >= exactStep);
  const step = Math.max(minStep, multiplier * power);
  return Array.from({ length: Math.ceil((maxValue || 1) / step) + 1 }, (_, index) => index * step);
}

function createTickLabel(value, x, y, anchor) {
  return createSvgElement("text", { x, y, "text-anchor": anchor }, formatNumber(value));
}

/** Replaces the content of `svg` with axes and one line for each of the history's `curves`. */
export function drawCurves(svg, curves) {
  const { width, height } = svg.getBoundingClientRect();
  // The API returns a cost that is not finite as null.
  const lines = curves.map(({ iteration, cost }) =>
    iteration.map((number, index) => [number, cost[index]]).filter(([, value]) => value !== null),
  );
  const getMax = (axis) => lines.flat().reduce((max, point) => Math.max(max, point[axis]), 0);
  const xTicks = computeTicks(getMax(0), Math.max(3, width / 110), 1);
  const yTicks = computeTicks(getMax(1), 8).filter(Number.isFinite);
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const scaleX = (value) => MARGIN.left + (value / xTicks.at(-1)) * (right - MARGIN.left);
  const scaleY = (value) => bottom - (value / yTicks.at(-1)) * (bottom - MARGIN.top);
  const scalePoint = ([iteration, cost]) => [scaleX(iteration), scaleY(cost)];
  const markers = lines.length === 1 && lines[0].length <= MAX_MARKERS ? lines[0] : [];
  svg.replaceChildren(
    ...yTicks.flatMap((tick) => [
      createSvgElement("line", { x1: MARGIN.left, x2: right, y1: scaleY(tick), y2: scaleY(tick) }),
      createTickLabel(tick, MARGIN.left - 8, scaleY(tick) + 4, "end"),
    ]),
    ...xTicks.map((tick) => createTickLabel(tick, scaleX(tick), height - 6, "middle")),
    ...lines.map((line) =>
      createSvgElement("polyline", { points: line.map(scalePoint).join(" ") }),
    ),
    ...markers.map(scalePoint).map(([cx, cy]) => createSvgElement("circle", { cx, cy, r: 3.5 })),
  );
  svg.classList.toggle("multiclass", lines.length > 1);
}
