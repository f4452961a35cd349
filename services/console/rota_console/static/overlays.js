// Overlays that persist across navigation: toasts and the modal dialog.

const MIN_TOAST_DURATION_MS = 10_000;
const TOAST_MS_PER_CHARACTER = 100;
const toastContainer = document.getElementById("toasts");
const dialog = document.getElementById("dialog");
let dismissTimer;

export function showToast(toast) {
  const closeButton = dialog.querySelector("[data-close]").cloneNode(true);
  closeButton.addEventListener("click", () => toast.remove());
  toast.append(closeButton);
  toastContainer.replaceChildren(toast);
  clearInterval(dismissTimer);
  dismissTimer = setInterval(() => {
    if (toast.matches(":hover, :focus-within")) return;
    toast.remove();
    clearInterval(dismissTimer);
  }, MIN_TOAST_DURATION_MS + TOAST_MS_PER_CHARACTER * toast.innerText.length);
}

// Displays `errorElement` in the error slot of `form`, or as a toast if there is no slot.
export function showError(errorElement, form) {
  const slot = form?.querySelector("[data-error-slot]");
  const alertElement = document.createElement("div");
  alertElement.className = slot ? "banner error" : "toast";
  alertElement.role = "alert";
  alertElement.append(errorElement);
  if (!slot) {
    closeDialog();
    showToast(alertElement);
    return;
  }
  slot.replaceChildren(alertElement);
  const control = form.querySelector(`[name="${CSS.escape(errorElement.dataset.error ?? "")}"]`);
  control?.setAttribute("aria-invalid", "true");
  control?.closest("details")?.setAttribute("open", "");
  control?.focus({ preventScroll: true });
  alertElement.scrollIntoView({ block: "nearest" });
}

export function clearError(form) {
  form.querySelector("[data-error-slot]")?.replaceChildren();
  form.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
}

export function showDialog(content) {
  dialog.lastElementChild.replaceChildren(content);
  dialog.showModal();
}

export function closeDialog() {
  dialog.close();
}

dialog.addEventListener("click", ({ target }) => {
  if (target === dialog || target.closest("[data-close]")) closeDialog();
});
