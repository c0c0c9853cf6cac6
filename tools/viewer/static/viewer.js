// Navigation for the viewer. The server renders every page. This script fetches the next one and swaps in the parts
// that differ, which preserves the slider, the focus and the scroll position. It never parses text as markup.
"use strict";

const POLL_MS = 1000;
const MAX_PAGE_AGE_MS = 5000;
const LONG_STEP = 10;
const TRANSIENT_PARAMS = ["before", "page", "position", "step"];

const root = document.documentElement;
const byId = (id) => document.getElementById(id);
const served = new Map(); // each swapped part's HTML, as the server last sent it
const queue = [];
let currentUrl = new URL(location.href);
let isBusy = false;
let isDragging = false;
let isPressed = false;
let lastLoadMs = 0;
let loadedAt = 0;

root.dataset.theme = localStorage.getItem("theme") ?? "";

function fetchPage(url) {
  // Unlike DOMParser, this is allowed by the Trusted Types policy.
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open("GET", url);
    request.responseType = "document";
    request.onloadend = () => resolve(request);
    request.send();
  });
}

function urlWith(changes) {
  const url = new URL(currentUrl);
  url.hash = "";
  for (const name of TRANSIENT_PARAMS) url.searchParams.delete(name);
  for (const [name, value] of Object.entries(changes)) {
    if (value === "") url.searchParams.delete(name);
    else url.searchParams.set(name, value);
  }
  return url;
}

function withToken(path) {
  return `${path}?token=${encodeURIComponent(currentUrl.searchParams.get("token"))}`;
}

// Queues a navigation. It has a `url` to go to, a `move` along the timeline, or neither, to reload the page. Only one
// request is in flight at a time, and the moves that queue up behind it are merged.
async function navigate(navigation) {
  const last = queue.at(-1);
  if (navigation.move?.step && last?.move?.step) {
    last.move.step = Math.max(-1000, Math.min(1000, last.move.step + navigation.move.step));
    if (!last.move.step) queue.pop();
  } else if (navigation.move && !navigation.move.step && last?.move) last.move = navigation.move;
  else queue.push(navigation);
  if (isBusy) return;
  isBusy = true;
  try {
    while (queue.length) await show(queue.shift());
  } finally {
    isBusy = false;
    root.removeAttribute("aria-busy");
    if (!isDragging) history.replaceState(null, "", currentUrl);
  }
}

async function show(navigation) {
  if (navigation.url || navigation.move) root.setAttribute("aria-busy", "true");
  const startedAt = performance.now();
  const request = await fetchPage(navigation.url ?? (navigation.move ? urlWith(navigation.move) : currentUrl));
  loadedAt = performance.now();
  lastLoadMs = loadedAt - startedAt;
  // A link that is replaced under the pointer loses its click.
  if (isPressed && !navigation.url && !navigation.move) return;
  const page = request.response;
  if (!page?.getElementById("content")) {
    if (request.status >= 500 && navigation.url) location.assign(navigation.url);
    byId("offline").hidden = false;
    return;
  }
  if (navigation.typedIn && request.status === 400) {
    navigation.typedIn.setCustomValidity(page.querySelector(".warning").textContent);
    navigation.typedIn.reportValidity();
    return;
  }
  navigation.typedIn?.form.reset();
  if (navigation.url && !navigation.isBack && request.responseURL !== currentUrl.href) {
    history.replaceState(null, "", currentUrl);
    history.pushState(null, "", request.responseURL);
  }
  currentUrl = new URL(request.responseURL);
  swap(page, Boolean(navigation.url));
  if (navigation.url && !navigation.keepScroll) scrollTo(0, 0);
  if (navigation.focus) byId(navigation.focus)?.focus();
}

function swap(page, isNewUrl) {
  const focused = document.activeElement;
  const part = focused.closest("[data-swap]");
  const nameOf = (link) => `${link.closest("tr")?.cells[0].textContent} ${link.textContent}`;
  const similarLinks = (within) => [...within.querySelectorAll("a")].filter((link) => nameOf(link) === nameOf(focused));
  const rank = part ? similarLinks(part).indexOf(focused) : -1;
  for (const fresh of page.querySelectorAll("[data-swap]")) {
    const html = fresh.innerHTML;
    const mayHoldTyping = isNewUrl && fresh.id === "controls";
    if (served.get(fresh.id) !== html || mayHoldTyping) byId(fresh.id).replaceChildren(...fresh.childNodes);
    served.set(fresh.id, html);
  }
  if (!focused.isConnected) {
    (byId(focused.id) ?? similarLinks(part)[rank] ?? byId("content")).focus({ preventScroll: true });
  }
  document.title = page.title;
  document.body.dataset.pulse = page.body.dataset.pulse;
  byId("timeline").hidden = page.getElementById("timeline").hidden;
  const slider = byId("slider");
  const wanted = page.getElementById("slider");
  slider.setAttribute("aria-valuetext", wanted.getAttribute("aria-valuetext"));
  if (!isDragging && !queue.length) {
    slider.max = wanted.max;
    slider.value = wanted.getAttribute("value");
  }
}

// Reloads the page when the pulse, the server's version string for the store, has changed.
async function poll() {
  if (!document.hidden && !isBusy && !isPressed) {
    const pulse = await fetch(withToken("/pulse")).then((response) => (response.ok ? response.text() : null), () => null);
    byId("offline").hidden = pulse !== null;
    const shown = document.body.dataset.pulse;
    const isOld = !currentUrl.searchParams.has("at") && performance.now() - loadedAt > MAX_PAGE_AGE_MS; // Entries expire.
    // A page that reads the whole log or has selected text is paused: only an erasure or a repair reloads it.
    const isPaused = !getSelection().isCollapsed || currentUrl.searchParams.has("whole");
    root.toggleAttribute("data-paused", isPaused);
    const isDue = pulse && (pulse.split(" ")[0] !== shown.split(" ")[0] || (!isPaused && (pulse !== shown || isOld)));
    if (isDue && !isBusy) await navigate({});
  }
  setTimeout(poll, Math.min(10 * POLL_MS, Math.max(POLL_MS, lastLoadMs)));
}

function onClick(event) {
  const target = event.target.closest("a[href], button");
  if (target?.id === "theme") {
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = isDark ? "light" : "dark";
    localStorage.setItem("theme", root.dataset.theme);
  } else if (target?.id === "check") {
    fetch(withToken("/check"), { method: "POST" }).finally(() => navigate({}));
  } else if (target?.getAttribute("href")?.startsWith("/") && !target.hasAttribute("data-plain")) {
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    const step = { back: -1, forward: 1 }[target.id];
    const keepScroll = target.matches("[data-stay], #timeline a");
    const focus = target.id === "to-search" ? "q" : null;
    navigate(step ? { move: { step } } : { url: target.getAttribute("href"), keepScroll, focus });
  }
}

function onSubmit(event) {
  event.preventDefault();
  const form = event.target;
  const fields = [...form.querySelectorAll("input")];
  const valueOf = (field) => (field.type === "checkbox" && !field.checked ? "" : field.value);
  const url = urlWith({ whole: "", ...Object.fromEntries(fields.map((field) => [field.name, valueOf(field)])) });
  url.pathname = form.dataset.page ?? url.pathname;
  navigate({ url, keepScroll: true, ...(fields[0].id === "at" && { typedIn: fields[0], focus: "slider" }) });
}

function onKey(event) {
  const isTyping = event.target.matches("input:not([type=range], [type=checkbox])");
  if (isTyping && event.key === "Escape") event.target.blur();
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const size = event.shiftKey ? LONG_STEP : 1;
  const move = { ArrowLeft: { step: -size }, ArrowRight: { step: size }, Home: { at: 0 }, End: { at: "" } }[event.key];
  if (move && !byId("timeline").hidden) navigate({ move });
  else if (event.key === "/") byId("q") ? byId("q").select() : byId("to-search").click();
  else return;
  event.preventDefault();
}

addEventListener("DOMContentLoaded", () => {
  const slider = byId("slider");
  for (const part of document.querySelectorAll("[data-swap]")) served.set(part.id, part.innerHTML);
  slider.addEventListener("pointerdown", () => (isDragging = true));
  slider.addEventListener("input", () => navigate({ move: { position: slider.value / slider.max } }));
  for (const name of ["pointerup", "pointercancel"]) {
    addEventListener(name, () => {
      if (isDragging && !isBusy) history.replaceState(null, "", currentUrl);
      isDragging = isPressed = false;
    });
  }
  addEventListener("pointerdown", (event) => (isPressed = event.button === 0));
  byId("at").addEventListener("input", (event) => event.target.setCustomValidity(""));
  addEventListener("click", onClick);
  addEventListener("submit", onSubmit);
  addEventListener("keydown", onKey);
  addEventListener("change", (event) => event.target.type === "checkbox" && event.target.form.requestSubmit());
  addEventListener("popstate", () => navigate({ url: location.href, isBack: true, keepScroll: true }));
  setTimeout(poll, POLL_MS / 4);
});
