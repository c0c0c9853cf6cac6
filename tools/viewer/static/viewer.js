// The server makes every page. This script asks for the next one and swaps in the parts that differ, so that the
// slider, the focus and the scroll position stay. It never makes markup out of text.
"use strict";

const POLL_MS = 1000;
const LONGEST_STILL_MS = 5000;
const LONG_STEP = 10;
const LIST_PLACE = ["before", "page", "position", "step"];

const root = document.documentElement;
const byId = (id) => document.getElementById(id);
const served = new Map(); // each swapped part's HTML, as the server last gave it
const queue = [];
let here = new URL(location.href);
let isBusy = false;
let isDragging = false;
let isPressed = false;
let lastLoadMs = 0;
let loadedAt = 0;

root.dataset.theme = localStorage.getItem("theme") ?? "";

function fetchPage(url) {
  // Unlike DOMParser, this needs no exception from the policy of trusted types.
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open("GET", url);
    request.responseType = "document";
    request.onloadend = () => resolve(request);
    request.send();
  });
}

function hereWith(changes) {
  const url = new URL(here);
  url.hash = "";
  for (const name of LIST_PLACE) url.searchParams.delete(name);
  for (const [name, value] of Object.entries(changes)) {
    if (value === "") url.searchParams.delete(name);
    else url.searchParams.set(name, value);
  }
  return url;
}

function own(path) {
  return `${path}?token=${encodeURIComponent(here.searchParams.get("token"))}`;
}

// A wish has a `url` to go to, a `move` along the timeline, or neither, to load the page again. Only one request is
// under way at a time, and moves that pile up behind it become one.
async function ask(wish) {
  const last = queue.at(-1);
  if (wish.move?.step && last?.move?.step) {
    last.move.step = Math.max(-1000, Math.min(1000, last.move.step + wish.move.step));
    if (!last.move.step) queue.pop();
  } else if (wish.move && !wish.move.step && last?.move) last.move = wish.move;
  else queue.push(wish);
  if (isBusy) return;
  isBusy = true;
  try {
    while (queue.length) await show(queue.shift());
  } finally {
    isBusy = false;
    root.removeAttribute("aria-busy");
    if (!isDragging) history.replaceState(null, "", here);
  }
}

async function show(wish) {
  if (wish.url || wish.move) root.setAttribute("aria-busy", "true");
  const began = performance.now();
  const answer = await fetchPage(wish.url ?? (wish.move ? hereWith(wish.move) : here));
  loadedAt = performance.now();
  lastLoadMs = loadedAt - began;
  if (isPressed && !wish.url && !wish.move) return; // A link that is replaced under the pointer loses its click.
  const page = answer.response;
  if (!page?.getElementById("content")) {
    if (answer.status >= 500 && wish.url) location.assign(wish.url);
    byId("offline").hidden = false;
    return;
  }
  if (wish.typedIn && answer.status === 400) {
    wish.typedIn.setCustomValidity(page.querySelector(".warning").textContent);
    wish.typedIn.reportValidity();
    return;
  }
  wish.typedIn?.form.reset();
  if (wish.url && !wish.isBack && answer.responseURL !== here.href) {
    history.replaceState(null, "", here);
    history.pushState(null, "", answer.responseURL);
  }
  here = new URL(answer.responseURL);
  swap(page, Boolean(wish.url));
  if (wish.url && !wish.stays) scrollTo(0, 0);
  if (wish.focus) byId(wish.focus)?.focus();
}

function swap(page, isNewPlace) {
  const focused = document.activeElement;
  const part = focused.closest("[data-swap]");
  const nameOf = (link) => `${link.closest("tr")?.cells[0].textContent} ${link.textContent}`;
  const alike = (within) => [...within.querySelectorAll("a")].filter((link) => nameOf(link) === nameOf(focused));
  const rank = part ? alike(part).indexOf(focused) : -1;
  for (const fresh of page.querySelectorAll("[data-swap]")) {
    const html = fresh.innerHTML;
    const mayHoldTyping = isNewPlace && fresh.id === "controls";
    if (served.get(fresh.id) !== html || mayHoldTyping) byId(fresh.id).replaceChildren(...fresh.childNodes);
    served.set(fresh.id, html);
  }
  if (!focused.isConnected) (byId(focused.id) ?? alike(part)[rank] ?? byId("content")).focus({ preventScroll: true });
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

async function poll() {
  if (!document.hidden && !isBusy && !isPressed) {
    const pulse = await fetch(own("/pulse")).then((answer) => (answer.ok ? answer.text() : null), () => null);
    byId("offline").hidden = pulse !== null;
    const shown = document.body.dataset.pulse;
    const isOld = !here.searchParams.has("at") && performance.now() - loadedAt > LONGEST_STILL_MS; // Entries expire.
    // A page that reads the whole log stands still, and so does one with selected text, unless something was erased.
    const isPaused = !getSelection().isCollapsed || here.searchParams.has("whole");
    root.toggleAttribute("data-paused", isPaused);
    const isDue = pulse && (pulse.split(" ")[0] !== shown.split(" ")[0] || (!isPaused && (pulse !== shown || isOld)));
    if (isDue && !isBusy) await ask({});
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
    fetch(own("/check"), { method: "POST" }).finally(() => ask({}));
  } else if (target?.getAttribute("href")?.startsWith("/") && !target.hasAttribute("data-plain")) {
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    const step = { back: -1, on: 1 }[target.id];
    const stays = target.matches("[data-stay], #timeline a");
    const focus = target.id === "to-search" ? "q" : null;
    ask(step ? { move: { step } } : { url: target.getAttribute("href"), stays, focus });
  }
}

function onSubmit(event) {
  event.preventDefault();
  const form = event.target;
  const fields = [...form.querySelectorAll("input")];
  const valueOf = (field) => (field.type === "checkbox" && !field.checked ? "" : field.value);
  const url = hereWith({ whole: "", ...Object.fromEntries(fields.map((field) => [field.name, valueOf(field)])) });
  url.pathname = form.dataset.page ?? url.pathname;
  ask({ url, stays: true, ...(fields[0].id === "at" && { typedIn: fields[0], focus: "slider" }) });
}

function onKey(event) {
  const isTyping = event.target.matches("input:not([type=range], [type=checkbox])");
  if (isTyping && event.key === "Escape") event.target.blur();
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const size = event.shiftKey ? LONG_STEP : 1;
  const move = { ArrowLeft: { step: -size }, ArrowRight: { step: size }, Home: { at: 0 }, End: { at: "" } }[event.key];
  if (move && !byId("timeline").hidden) ask({ move });
  else if (event.key === "/") byId("q") ? byId("q").select() : byId("to-search").click();
  else return;
  event.preventDefault();
}

addEventListener("DOMContentLoaded", () => {
  const slider = byId("slider");
  for (const part of document.querySelectorAll("[data-swap]")) served.set(part.id, part.innerHTML);
  slider.addEventListener("pointerdown", () => (isDragging = true));
  slider.addEventListener("input", () => ask({ move: { position: slider.value / slider.max } }));
  for (const name of ["pointerup", "pointercancel"]) {
    addEventListener(name, () => {
      if (isDragging && !isBusy) history.replaceState(null, "", here);
      isDragging = isPressed = false;
    });
  }
  addEventListener("pointerdown", (event) => (isPressed = event.button === 0));
  byId("at").addEventListener("input", (event) => event.target.setCustomValidity(""));
  addEventListener("click", onClick);
  addEventListener("submit", onSubmit);
  addEventListener("keydown", onKey);
  addEventListener("change", (event) => event.target.type === "checkbox" && event.target.form.requestSubmit());
  addEventListener("popstate", () => ask({ url: location.href, isBack: true, stays: true }));
  setTimeout(poll, POLL_MS / 4);
});
