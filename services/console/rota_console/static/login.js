// Runs on the 401 page, and redirects a logged-in browser to the same page under its base path.
// The base path is secret, so it is in localStorage, which other ports cannot read, unlike cookies.
// This is a classic script, so that it runs before the first paint.

const [, rejectedBase, pagePath] = location.pathname.match(/^(\/in\/[^/]*\/|\/login\/.*|\/)(.*)/s);
const requestedPage = pagePath + location.search;

function redirectIfLoggedIn() {
  const basePath = localStorage.getItem("base");
  if (!basePath) return false;
  sessionStorage.removeItem("requestedPage");
  document.documentElement.hidden = true;
  location.replace(basePath + requestedPage);
  return true;
}

if (localStorage.getItem("base") === rejectedBase) localStorage.removeItem("base");
if (!redirectIfLoggedIn()) {
  history.replaceState(null, "", `${location.origin}/${requestedPage}`);
  if (requestedPage) sessionStorage.setItem("requestedPage", requestedPage);
  // The login link from `rota console` may be opened in another tab.
  addEventListener("storage", redirectIfLoggedIn);
}
