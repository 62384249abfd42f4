// Requests to the JSON API, and the display of their errors.

/** Sends a request and returns the response. An error status throws the problem's `detail`. */
export async function sendRequest(method, url, { json, ...options } = {}) {
  if (json !== undefined) {
    options.body = JSON.stringify(json);
    options.headers = { "Content-Type": "application/json" };
  }
  const response = await fetch(url, { method, ...options }).catch(() => {
    throw new Error("The service did not respond. Check that it is running, and try again.");
  });
  if (response.ok) return response;
  // The session has ended, and reloading the page redirects to the sign-in form.
  if (response.status === 401 && !options.headers?.Authorization) location.reload();
  const problem = await response.json().catch(() => null);
  throw new Error(problem?.detail ?? `The service responded with status ${response.status}.`);
}

/** Sends a request like `sendRequest`, and returns the parsed body, or null for a 204. */
export async function requestJson(...request) {
  const response = await sendRequest(...request);
  return response.status === 204 ? null : response.json();
}

/** Runs `action` unless `container` is busy with another, and shows an error in its alert. */
export async function runAction(container, action) {
  if (container.ariaBusy === "true") return;
  const alertElement = container.querySelector("[role=alert]");
  container.ariaBusy = "true";
  try {
    await action();
    alertElement.hidden = true;
  } catch (error) {
    alertElement.textContent = error.message;
    alertElement.hidden = false;
  } finally {
    container.ariaBusy = null;
  }
}

/** Runs `action` instead of the browser's submission of `form`, and enables the submit button. */
export function onSubmit(form, action) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    runAction(form, action);
  });
  form.querySelector("button.primary").disabled = false;
}
