// DOM construction and number formatting. Strings are inserted as text nodes, never as markup.

export function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

export function createSvgElement(tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

export function formatNumber(value, digits = 4) {
  if (value === null) return "–";
  const magnitude = Math.abs(value);
  const notation = magnitude && (magnitude < 1e-4 || magnitude >= 1e9) ? "scientific" : "standard";
  const text = value.toLocaleString("en", { maximumSignificantDigits: digits, notation });
  return text.replace(/^-/, "−");
}
