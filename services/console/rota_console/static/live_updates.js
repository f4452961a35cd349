// Refreshes the page on server-sent events. An event carries no data about the change.

import { basePath, fetchPage, refreshPage } from "./navigation.js";

// Coalesces the events of a busy schedule, which changes many times per second.
const MIN_REFRESH_INTERVAL_MS = 500;
const RECONNECT_DELAY_MS = 3000;
const offlineBanner = document.getElementById("offline");
let activeSource = null;
let isRefreshing = false;
let isStale = false;

async function refreshUntilCurrent() {
  isStale = true;
  if (isRefreshing) return;
  isRefreshing = true;
  while (isStale) {
    isStale = false;
    const startedMs = performance.now();
    if (!(await refreshPage())) isStale = true;
    // The delay grows with the response time, so that a slow page cannot saturate the services.
    const delayMs = MIN_REFRESH_INTERVAL_MS + 2 * (performance.now() - startedMs);
    await new Promise((resolve) => setTimeout(resolve, delayMs));
  }
  isRefreshing = false;
}

function connectEventSource() {
  activeSource?.close();
  // Browsers allow six connections per host, so a hidden tab closes its connection.
  if (document.hidden) return;
  const source = (activeSource = new EventSource(`${basePath}changes`));
  source.onmessage = () => {
    offlineBanner.hidden = true;
    refreshUntilCurrent();
  };
  source.onerror = () => {
    offlineBanner.hidden = false;
    if (source.readyState !== EventSource.CLOSED) return;
    // The server rejected the request. If the login has expired, `fetchPage` opens the login page.
    fetchPage(`${basePath}inbox`);
    setTimeout(() => activeSource === source && connectEventSource(), RECONNECT_DELAY_MS);
  };
}

export function subscribeToChanges() {
  document.addEventListener("visibilitychange", connectEventSource);
  connectEventSource();
}
