// The sign-in form: exchanges an API key for a session cookie.

import { onSubmit, requestJson, runAction } from "./api.js";

const form = document.querySelector("#sign-in");

async function redirectIfSignedIn() {
  const { signed_in: isSignedIn } = await requestJson("GET", form.action);
  if (isSignedIn) location.replace(form.dataset.next);
  return isSignedIn;
}

onSubmit(form, async () => {
  // A header value is a byte string, and LOGITD_ADMIN_KEY may contain any Unicode character.
  const bytes = new TextEncoder().encode(form.querySelector("#key").value.trim());
  const headers = { Authorization: `Bearer ${String.fromCharCode(...bytes)}` };
  await requestJson("POST", form.action, { headers });
  if (!(await redirectIfSignedIn())) {
    throw new Error("The key is valid, but this browser blocks the cookie or the Referer header.");
  }
});

runAction(document.querySelector("main"), redirectIfSignedIn);
