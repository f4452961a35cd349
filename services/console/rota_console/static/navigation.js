// Client-side navigation and form submission. The address bar omits the login's secret base path,
// so that its URL is safe to share.

import { morphNode } from "./morph.js";
import { clearError, closeDialog, showDialog, showError, showToast } from "./overlays.js";

export const basePath = new URL(document.baseURI).pathname;
const narrowScreenQuery = matchMedia("(max-width: 760px)");
// Identifies each navigation, so that a slow response cannot replace a later page.
let navigationCount = 0;
let pendingNavigations = 0;

export function getCurrentPageUrl() {
  return basePath + location.pathname.slice(1) + location.search;
}

export function getPublicUrl(url) {
  const publicUrl = new URL(url);
  publicUrl.pathname = publicUrl.pathname.slice(basePath.length - 1);
  publicUrl.searchParams.delete("toast");
  return publicUrl.href;
}

export async function fetchPage(url, body) {
  const headers = narrowScreenQuery.matches ? { "Rota-Narrow": "1" } : {};
  let response, text;
  try {
    response = await fetch(url, { method: body ? "POST" : "GET", body, headers });
    text = await response.text();
  } catch {
    text = "Rota does not answer. What you typed is still here: try again.";
  }
  if (response?.status === 401) location.reload();
  const isHtml = response?.headers.get("content-type")?.startsWith("text/html");
  const page = new DOMParser().parseFromString(isHtml ? text : "", "text/html");
  let errorElement = null;
  if (!response?.ok) {
    errorElement = page.querySelector("[data-error]") ?? document.createElement("p");
    if (!isHtml) errorElement.textContent = text;
  }
  return { url: response?.url, page, errorElement };
}

// Returns false if a navigation intervened, in which case the displayed page may still be stale.
export async function refreshPage() {
  const initialCount = navigationCount;
  const { page, errorElement } = await fetchPage(getCurrentPageUrl());
  if (navigationCount !== initialCount || pendingNavigations) return false;
  if (!errorElement) renderPage(page, { inPlace: true });
  return true;
}

export async function navigateTo(url, { inPlace = false, isHistoryNavigation = false } = {}) {
  const navigationId = ++navigationCount;
  pendingNavigations++;
  const result = await fetchPage(url);
  pendingNavigations--;
  if (navigationId !== navigationCount) return;
  if (!result.page.getElementById("app")) return showError(result.errorElement);
  commitNavigation(result, { inPlace, replace: inPlace || isHistoryNavigation });
  if (isHistoryNavigation) scrollTo(0, history.state?.scroll ?? 0);
}

export async function openInDialog(url) {
  const { page, errorElement } = await fetchPage(url);
  if (errorElement) showError(errorElement);
  else showDialog(page.querySelector("[data-dialog]"));
}

export async function submitForm(form) {
  if (form.ariaBusy) return;
  const initialUrl = location.href;
  form.ariaBusy = "true";
  clearError(form);
  const result = await fetchPage(form.action, new URLSearchParams(new FormData(form)));
  form.ariaBusy = null;
  if (result.errorElement) return showError(result.errorElement, form.isConnected ? form : null);
  const dialogContent = result.page.querySelector("[data-dialog]");
  if (dialogContent) return showDialog(dialogContent);
  form.closest(".toast")?.remove();
  form.reset();
  delete form.dataset.edited;
  // An agent's reply can take minutes, and the user may have navigated elsewhere.
  if (location.href !== initialUrl) return;
  const inPlace = getPublicUrl(result.url) === location.href;
  commitNavigation(result, { inPlace, replace: inPlace });
}

function commitNavigation({ url, page }, { inPlace, replace }) {
  navigationCount++;
  closeDialog();
  if (replace) {
    history.replaceState(history.state, "", getPublicUrl(url));
  } else {
    history.replaceState({ scroll: scrollY }, "", location.href);
    history.pushState(null, "", getPublicUrl(url));
  }
  renderPage(page, { inPlace });
  const toast = page.querySelector(".toast");
  if (toast) showToast(toast);
}

function renderPage(page, { inPlace }) {
  document.title = page.title;
  // Empty the main element first, so that no form of the previous page is preserved.
  if (!inPlace) document.getElementById("main").replaceChildren();
  morphNode(document.getElementById("app"), page.getElementById("app"));
  if (inPlace) return;
  scrollTo(0, 0);
  const main = document.getElementById("main");
  (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
  dispatchEvent(new Event("pagerendered"));
}
