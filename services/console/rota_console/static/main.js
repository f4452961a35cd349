// Registers the handlers for links, forms and keys. Pages and forms also work without JavaScript.

import { subscribeToChanges } from "./live_updates.js";
import {
  basePath,
  getCurrentPageUrl,
  getPublicUrl,
  navigateTo,
  openInDialog,
  submitForm,
} from "./navigation.js";
import { clearError, showDialog, showToast } from "./overlays.js";
import { schedulePreview } from "./preview.js";

function handleClick(event) {
  const { target } = event;
  if (target.closest("[data-skip]")) document.getElementById("main").focus();
  if (target.closest("[data-help]")) {
    showDialog(document.getElementById("shortcuts").content.cloneNode(true));
  }
  const link = target.closest("a[href]:not([download])");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  if (link.matches("[data-open-dialog]")) openInDialog(link.href);
  else navigateTo(link.href, { inPlace: link.matches("[data-in-place]") });
}

function handleSubmit(event) {
  event.preventDefault();
  if (event.target.method === "post") submitForm(event.target);
  else applyFilter(event.target);
}

function applyFilter(form) {
  const parameters = [...new FormData(form)].filter(([, value]) => value);
  navigateTo(`${form.action}?${new URLSearchParams(parameters)}`, { inPlace: true });
}

function handleInput({ target: { form } }) {
  if (form.matches("[data-filter]")) return applyFilter(form);
  form.dataset.edited = "";
  clearError(form);
  if (form.matches("[data-preview]")) schedulePreview();
}

function handleKeyDown(event) {
  const { target, key } = event;
  const hasCtrlOrMeta = event.ctrlKey || event.metaKey;
  if (key === "Enter" && hasCtrlOrMeta) target.form?.requestSubmit();
  if (hasCtrlOrMeta || event.altKey || target.closest("input, textarea, select, dialog")) return;
  // Shortcuts are disabled while a form has unsaved input, since navigation would discard it.
  if (document.querySelector("form[data-edited]")) return;
  const control = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (!control) return;
  event.preventDefault();
  if (control.matches("input")) control.focus();
  else control.click();
}

function initializePage() {
  schedulePreview();
  const week = document.getElementById("week");
  const currentHourCell = week?.querySelector(".now-marker")?.parentElement;
  if (!currentHourCell) return;
  const { offsetLeft, offsetTop, offsetWidth } = currentHourCell;
  week.scrollTo(offsetLeft - offsetWidth, offsetTop - week.clientHeight / 2);
}

function initializeApp() {
  localStorage.setItem("base", basePath);
  history.scrollRestoration = "manual";
  history.replaceState(null, "", getPublicUrl(location.href));
  const toast = document.querySelector(".toast");
  if (toast) showToast(toast);

  // Set by login.js if a page was requested before the login.
  const requestedPage = sessionStorage.getItem("requestedPage");
  sessionStorage.removeItem("requestedPage");
  if (requestedPage) navigateTo(basePath + requestedPage);

  document.addEventListener("click", handleClick);
  document.addEventListener("submit", handleSubmit);
  document.addEventListener("input", handleInput);
  document.addEventListener("keydown", handleKeyDown);
  addEventListener("popstate", () => {
    navigateTo(getCurrentPageUrl(), { isHistoryNavigation: true });
  });
  addEventListener("pagerendered", initializePage);
  initializePage();
  subscribeToChanges();
}

initializeApp();
