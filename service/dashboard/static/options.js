// Reads the options that the user set in a form. The API validates them and applies the defaults.

/** Returns the values of the option fields that are not blank, as members of a request. */
export function readOptions(form) {
  const fields = [...form.querySelectorAll("[data-option]")].filter(({ value }) => value.trim());
  const options = {};
  for (const field of fields) {
    const [name, member] = field.dataset.option.split(".");
    const value = parseOption(field);
    options[name] = member ? { ...options[name], [member]: value } : value;
  }
  return options;
}

/** Returns the field's value as JSON, a number, a list of numbers, or else its text. */
function parseOption(field) {
  const text = field.value.trim();
  if (field instanceof HTMLSelectElement) return JSON.parse(text);
  if ("text" in field.dataset) return text;
  // A list needs a space or brackets, so that a decimal comma is rejected and not split.
  const numbers = text.replace(/^\[|\]$/g, "").split(text[0] === "[" ? "," : /,?\s+/).map(Number);
  if (!numbers.every(Number.isFinite)) return text;
  return numbers.length === 1 ? numbers[0] : numbers;
}
