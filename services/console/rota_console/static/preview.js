// Updates the editor's preview with the result of a dry run while the form is edited.

import { basePath, fetchPage } from "./navigation.js";

const DEBOUNCE_MS = 150;
let debounceTimer;
let requestCount = 0;

export function schedulePreview() {
  clearTimeout(debounceTimer);
  debounceTimer = setTimeout(updatePreview, DEBOUNCE_MS);
}

async function updatePreview() {
  const form = document.querySelector("form[data-preview]");
  if (!form) return;
  const requestId = ++requestCount;
  const body = new URLSearchParams(new FormData(form));
  const { page, errorElement } = await fetchPage(`${basePath}preview`, body);
  if (requestId !== requestCount) return;
  // On narrow screens the preview is off screen, so its heading is repeated under the field.
  const heading = page.querySelector("h2, .banner")?.textContent ?? "";
  form.querySelector("#inline-preview").textContent = heading;
  const nodes = errorElement ? [errorElement] : page.body.childNodes;
  form.querySelector("#preview").replaceChildren(...nodes);
}
