// Navigation for the viewer. The server renders every page. This script fetches the next one and swaps in the parts
// that differ, which preserves the slider, the focus and the scroll position. It never parses text as markup.
//
// Templates ask for behaviour with attributes:
//   data-swap      a part that is replaced when the next page's differs
//   data-target    the element to scroll to and focus on arrival
//   data-row       a stop for the keys J and K, besides entries and table rows
//   data-copy=ID   a button that copies that element's text
//   data-stay      a link that keeps the scroll position
//   data-plain     a link that the browser follows itself
//   data-page=/P   a form that leads to another page
"use strict";

const POLL_MS = 1000;
const MAX_PAGE_AGE_MS = 5000;
const COPIED_MS = 2000;
const LONG_STEP = 10;
const TRANSIENT_PARAMS = ["before", "after", "page", "position", "step"];
const ROWS = "[data-row], .entry, .message, tbody tr, .columns li";

const root = document.documentElement;
const byId = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const served = new Map(); // each swapped part's HTML, as the server last sent it
const places = new Map(); // where the reader was in each history entry, by the entry's id
const queue = [];
let currentUrl = new URL(location.href);
let entryId = history.state?.id ?? Math.random();
let entryGesture = null; // the drag or the run of keys that made this history entry
let drag = null;
let lateArrival = null; // a navigation whose page is still being prepared
let refusal = null; // the server's message about a field, while it is shown
let lastPressed = null;
let isBusy = false;
let isPressed = false;
let lastLoadMs = 0;
let loadedAt = 0;

root.dataset.theme = localStorage.getItem("theme") ?? "";
history.scrollRestoration = "manual";

// Loading pages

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

// Queues a navigation. It has a `url` to go to, a `move` along the timeline, or neither, to refresh the page. Only one
// request is in flight at a time. The moves of one `gesture` share a history entry, and are merged while they wait.
async function navigate(navigation) {
  const last = queue.at(-1);
  if (!navigation.gesture || navigation.gesture !== last?.gesture) queue.push(navigation);
  else if (!navigation.move.step) last.move = navigation.move;
  else {
    last.move.step = Math.max(-1000, Math.min(1000, last.move.step + navigation.move.step));
    if (!last.move.step) queue.pop();
  }
  if (isBusy) return;
  isBusy = true;
  try {
    while (queue.length) await show(queue.shift());
  } finally {
    isBusy = false;
    root.removeAttribute("aria-busy");
    if (!drag) saveEntry(); // Browsers limit how often the history may be written.
  }
}

async function show(navigation) {
  const isRefresh = !navigation.url && !navigation.move;
  if (!isRefresh) root.setAttribute("aria-busy", "true");
  const [startedAt, startedIn] = [performance.now(), entryId];
  const request = await fetchPage(navigation.url ?? (navigation.move ? urlWith(navigation.move) : currentUrl));
  loadedAt = performance.now();
  lastLoadMs = loadedAt - startedAt;
  if (entryId !== startedIn) return; // Back or Forward was pressed meanwhile.
  if (isPressed && isRefresh) return; // A link that is replaced under the pointer loses its click.
  const page = request.response;
  if (!page?.getElementById("content")) {
    if (request.status >= 500 && navigation.url) location.assign(navigation.url);
    byId("offline").hidden = false;
    return;
  }
  if (navigation.form && request.status === 400 && refuse(navigation.form, page.querySelector("#content .warning"))) return;
  if (navigation.url) clearRefusal();
  if (navigation.form?.id === "go") navigation.form.reset();
  const continuesGesture = navigation.gesture && navigation.gesture === entryGesture;
  if (!isRefresh && !navigation.isBack && !continuesGesture && request.responseURL !== currentUrl.href) {
    pushEntry(request.responseURL, navigation.gesture);
  }
  currentUrl = new URL(request.responseURL);
  swap(page, Boolean(navigation.url));
  if (navigation.url) arrive(navigation);
  else if (isRefresh && lateArrival) arrive(lateArrival);
  else lateArrival = null;
}

// Reloads the page when the pulse, the server's version string for the store, has changed.
async function poll() {
  if (!document.hidden && !isBusy && !isPressed) {
    const pulse = await fetch(withToken("/pulse")).then((response) => (response.ok ? response.text() : null), () => null);
    byId("offline").hidden = pulse !== null;
    // A page that reads the whole log or has selected text is paused: only an erasure or a repair reloads it.
    const isPaused = !getSelection().isCollapsed || currentUrl.searchParams.has("whole");
    root.toggleAttribute("data-paused", isPaused);
    if (pulse && !isBusy && isOutdated(pulse, isPaused)) await navigate({});
  }
  setTimeout(poll, Math.min(10 * POLL_MS, Math.max(POLL_MS, lastLoadMs)));
}

function isOutdated(pulse, isPaused) {
  const { pulse: shown, refresh } = document.body.dataset;
  const [[audit, progress, ...rest], [shownAudit, shownProgress, ...shownRest]] = [pulse.split(" "), shown.split(" ")];
  if (audit !== shownAudit) return true;
  if (isPaused) return false;
  if (String(rest) !== String(shownRest)) return true;
  if (refresh === "costly") return false;
  return progress !== shownProgress || (refresh === "live" && performance.now() - loadedAt > MAX_PAGE_AGE_MS); // Entries expire.
}

// Swapping parts

function swap(page, isNewUrl) {
  const focused = document.activeElement;
  const findFocused = twinFinder(focused);
  const restorers = isNewUrl ? [] : readerChanges();
  for (const fresh of all("[data-swap]", page)) {
    const html = fresh.innerHTML;
    const mayHoldTyping = isNewUrl && fresh.querySelector("form");
    if (served.get(fresh.id) !== html || mayHoldTyping) byId(fresh.id).replaceChildren(...fresh.childNodes);
    served.set(fresh.id, html);
  }
  for (const restore of restorers) restore();
  if (!focused.isConnected) focus(findFocused() ?? byId("content"));
  document.title = page.title;
  Object.assign(document.body.dataset, page.body.dataset);
  byId("timeline").hidden = page.getElementById("timeline").hidden;
  const slider = byId("slider");
  const wanted = page.getElementById("slider");
  slider.setAttribute("aria-valuetext", wanted.getAttribute("aria-valuetext"));
  if (!drag && !queue.length) {
    slider.max = wanted.max;
    slider.value = wanted.getAttribute("value");
  }
}

// Returns a function that finds the element's counterpart once its part has been replaced.
function twinFinder(element) {
  const part = element.closest("[data-swap]");
  if (element.id || !part) return () => byId(element.id);
  const labelOf = (each) => each.name ?? (each.matches(".scroll") ? "" : (each.querySelector("summary") ?? each).textContent);
  const nameOf = (each) => [each.closest("[id]").id, each.closest("tr")?.cells[0].textContent, labelOf(each) || (each.href && each.text)].join();
  const name = nameOf(element);
  const kin = () => all(element.matches(".scroll") ? ".scroll" : element.localName, part);
  const alike = () => kin().filter((each) => nameOf(each) === name);
  const [rank, index, count] = [alike().indexOf(element), kin().indexOf(element), kin().length];
  const mayBeRenamed = element.matches("details, summary"); // A summary often holds a count.
  return () => alike()[rank] ?? (mayBeRenamed && kin().length === count ? kin()[index] : null);
}

// Returns functions that carry over what the reader has opened, typed and scrolled.
function readerChanges() {
  const carry = (selector, isChanged, read, write) =>
    all(`[data-swap] :is(${selector})`).filter(isChanged).map((element) => {
      const [findTwin, state] = [twinFinder(element), read(element)];
      return () => {
        const twin = element.isConnected ? null : findTwin();
        if (twin) write(twin, state);
      };
    });
  return [
    ...carry("details", (each) => each.open || "toggled" in each.dataset, (each) => each.open, (twin, open) => {
      twin.open = open;
      twin.dataset.toggled = "";
    }),
    ...carry("input", (each) => isTextField(each) && isEdited(each), (each) => [each.value, each === refusal?.field], (twin, [value, isRefused]) => {
      twin.value = value;
      if (isRefused) showRefusal(twin, refusal.note.textContent);
    }),
    ...carry(".scroll, .value.large, pre", (each) => each.scrollLeft || each.scrollTop, (each) => [each.scrollLeft, each.scrollTop], (twin, [x, y]) => twin.scrollTo(x, y)),
  ];
}

// The history, the focus and the scroll position

function saveEntry() {
  history.replaceState({ id: entryId, place: places.get(entryId) }, "", currentUrl);
}

function pushEntry(url, gesture) {
  places.set(entryId, currentPlace());
  saveEntry();
  [entryId, entryGesture] = [Math.random(), gesture];
  history.pushState({ id: entryId }, "", url);
}

function onPopState(event) {
  if (!queue.some((each) => each.isBack) && !root.hasAttribute("aria-busy")) places.set(entryId, currentPlace());
  [entryId, entryGesture, currentUrl] = [event.state?.id ?? Math.random(), null, new URL(location.href)];
  queue.length = 0;
  navigate({ url: location.href, isBack: true, place: places.get(entryId) ?? event.state?.place });
}

// A link is known by its address and by that of its row's first link, since rows move in a list that grows.
function linkName(link) {
  return [link, link.closest(ROWS)?.querySelector("a[href]")].map((each) => each?.getAttribute("href")).join(" ");
}

function currentPlace() {
  const place = { y: scrollY, open: all("#content details").map((each) => each.open) };
  const link = document.activeElement.closest("#content a[href]");
  const top = link?.getBoundingClientRect().top;
  if (!link || top < 0 || top > innerHeight) return place;
  const name = linkName(link);
  return { ...place, name, top, rank: linksNamed(name).indexOf(link) };
}

function linksNamed(name) {
  return all("#content a[href]").filter((link) => linkName(link) === name);
}

function returnTo(place) {
  const details = all("#content details");
  if (details.length === place.open.length) details.forEach((each, index) => (each.open = place.open[index]));
  const link = linksNamed(place.name)[place.rank];
  scrollTo(0, link ? scrollY + link.getBoundingClientRect().top - place.top : place.y);
  if (link) focus(link);
}

// Puts the focus and the scroll position where a navigation should leave them.
function arrive(navigation) {
  lateArrival = document.querySelector("#content .empty-state progress") ? navigation : null;
  root.removeAttribute("data-tree-open");
  byId("choose").setAttribute("aria-expanded", "false");
  const tab = document.querySelector("#tabs [aria-current]");
  if (tab) byId("tabs").scrollLeft = tab.offsetLeft - byId("tabs").offsetLeft - (byId("tabs").clientWidth - tab.clientWidth) / 2;
  if (navigation.place) return returnTo(navigation.place);
  if (!navigation.keepScroll) scrollTo(0, 0);
  if (byId(navigation.focus)) return focus(byId(navigation.focus));
  const list = navigation.pagedIn && (byId(navigation.pagedIn) ?? byId("content"));
  const named = byId(new URL(navigation.url, location).hash.slice(1));
  const target = named ?? (list || byId("content")).querySelector("[data-target]");
  if (target && (list || navigation.form || !navigation.keepScroll)) reveal(target, "start");
  else if (list) reveal(stopOf(rows(list)[0] ?? list), "nearest");
}

function focus(element) {
  if (element.tabIndex < 0 && !element.hasAttribute("tabindex")) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

// Focuses an element, and scrolls to it unless all of it, or of its row, is on screen.
function reveal(element, block) {
  for (let parent = element.parentElement; parent; parent = parent.parentElement) {
    if (parent.matches("details") && !element.matches("summary")) parent.open = true;
  }
  const shown = element.closest(ROWS) ?? element;
  const { top, bottom } = shown.getBoundingClientRect();
  const covered = parseFloat(getComputedStyle(root).scrollPaddingTop);
  if (top < covered || bottom > innerHeight) shown.scrollIntoView({ block: bottom - top > innerHeight - covered ? "start" : block });
  focus(element);
}

function rows(within) {
  return all(ROWS, within).filter((row) => row.checkVisibility());
}

function stopOf(row) {
  const links = row.matches(ROWS) ? [...all("a.key", row), ...all("a[href]", row)] : [];
  return links.find((link) => link.checkVisibility()) ?? row;
}

// Moves the focus to the next or the previous row. From elsewhere, it goes to the first row that is on screen.
function stepRows(step) {
  const found = rows(byId("content"));
  const index = found.findLastIndex((row) => row.contains(document.activeElement));
  const covered = Math.max(0, byId("timeline").getBoundingClientRect().bottom);
  const row = index < 0 ? found.find((each) => each.getBoundingClientRect().top >= covered) ?? found.at(-1) : found[index + step];
  const pager = index >= 0 && document.querySelector(`#content .pager [rel=${step > 0 ? "next" : "prev"}]`);
  if (row || pager) reveal(row ? stopOf(row) : pager, "nearest");
  else if (!found.length) focus(byId("view"));
}

// Forms

function isTextField(element) {
  return element.matches("textarea, input:not([type=range], [type=checkbox], [type=radio], [type=hidden])");
}

function isEdited(field) {
  return field.value !== field.defaultValue;
}

function onSubmit(event) {
  event.preventDefault();
  const form = event.target;
  const cleared = all("[type=checkbox][name]", form).map((box) => [box.name, ""]);
  const url = urlWith(Object.fromEntries([["whole", ""], ...cleared, ...new FormData(form, event.submitter)]));
  url.pathname = form.dataset.page ?? url.pathname;
  navigate({ url, form, keepScroll: true, focus: form.closest("#timeline") && "slider" });
}

// Shows the server's refusal at the field that caused it. Returns false if it concerns no field of this form.
function refuse(form, warning) {
  const fields = all("input:not([type=hidden]), select, textarea", form);
  const edited = fields.filter((each) => isTextField(each) && isEdited(each));
  const likeliest = [edited, fields].map((some) => some.find((each) => each === document.activeElement) ?? some[0]).find(Boolean);
  const field = warning?.dataset.field ? fields.find((each) => each.name === warning.dataset.field) : likeliest;
  if (!warning || !field?.isConnected) return false;
  showRefusal(field, warning.textContent);
  field.focus();
  return true;
}

function showRefusal(field, message) {
  clearRefusal();
  const note = Object.assign(document.createElement("p"), { id: "refusal", role: "alert", textContent: message });
  field.form.append(note);
  field.form.noValidate = true; // The same text may be sent again, as the store may have changed.
  field.setCustomValidity(message);
  field.setAttribute("aria-describedby", note.id);
  refusal = { field, note };
}

function clearRefusal() {
  refusal?.field.setCustomValidity("");
  refusal?.field.removeAttribute("aria-describedby");
  refusal?.note.remove();
  refusal = null;
}

// Clicks and keys

async function copy(button) {
  const source = byId(button.dataset.copy);
  const isCopied = await navigator.clipboard?.writeText(source.value ?? source.textContent).then(() => true, () => false);
  if (!isCopied) getSelection().selectAllChildren(source);
  button.dataset.label ??= button.textContent;
  button.textContent = byId("status").textContent = isCopied ? "Copied" : "Selected: copy it with the keyboard";
  setTimeout(() => {
    button.textContent = button.dataset.label;
    byId("status").textContent = "";
  }, COPIED_MS);
}

function onClick(event) {
  const target = event.target.closest("a[href], button, summary");
  const href = target?.getAttribute("href");
  if (target?.id === "theme") {
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = isDark ? "light" : "dark";
    localStorage.setItem("theme", root.dataset.theme);
  } else if (target?.id === "choose") {
    target.setAttribute("aria-expanded", root.toggleAttribute("data-tree-open"));
    document.querySelector("#tree [aria-current]")?.focus();
  } else if (target?.id === "check") {
    fetch(withToken("/check"), { method: "POST" }).finally(() => navigate({}));
  } else if (target?.dataset.copy) {
    event.preventDefault();
    copy(target);
  } else if (target?.matches("summary")) {
    target.parentElement.dataset.toggled = "";
  } else if (href?.startsWith("#") && byId(href.slice(1))) {
    event.preventDefault();
    reveal(byId(href.slice(1)), "start");
  } else if (href?.startsWith("/") && !target.hasAttribute("data-plain")) {
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    follow(target, href);
  }
}

function follow(link, url) {
  const step = { back: -1, forward: 1 }[link.id];
  if (step) return navigate({ move: { step }, gesture: "steps" });
  focus(link); // Safari does not focus a link that is clicked.
  navigate({
    url,
    keepScroll: link.matches("[data-stay], #timeline a"),
    focus: link.id === "to-search" && "q",
    pagedIn: link.matches(".pager a, [rel=next], [rel=prev]") && link.parentElement.closest("[id]:not(.pager)").id,
  });
}

// Returns whether a key scrolls a region around the element, or around the last click within it.
function scrollsRegion(element, key) {
  const start = lastPressed?.isConnected && element.contains(lastPressed) ? lastPressed : element;
  for (let region = start; region && region !== document.body; region = region.parentElement) {
    if (region.matches("#tabs, #tree")) return false;
    const { overflowX, overflowY } = getComputedStyle(region);
    if (/auto|scroll/.test(overflowX) && region.scrollWidth > region.clientWidth) return true;
    if (/auto|scroll/.test(overflowY) && region.scrollHeight > region.clientHeight && !key.startsWith("Arrow")) return true;
  }
  return false;
}

function onKey(event) {
  const { target, key } = event;
  if (isTextField(target) && key === "Escape") {
    clearRefusal();
    target.blur();
  }
  if (isTextField(target) || target.matches("select, [type=radio]") || event.ctrlKey || event.metaKey || event.altKey) return;
  const size = event.shiftKey ? LONG_STEP : 1;
  const move = { ArrowLeft: { step: -size }, ArrowRight: { step: size }, Home: { at: 0 }, End: { at: "" } }[key];
  if (move && !byId("timeline").hidden && !scrollsRegion(target, key)) navigate({ move, gesture: move.step && "steps" });
  else if (key === "/") byId("q") ? byId("q").select() : byId("to-search").click();
  else if (key === "t") byId("at").focus();
  else if (key === "j" || (target.id === "slider" && ["ArrowDown", "Enter"].includes(key))) stepRows(1);
  else if (key === "k") stepRows(-1);
  else return;
  event.preventDefault();
}

addEventListener("DOMContentLoaded", () => {
  const slider = byId("slider");
  for (const part of all("[data-swap]")) served.set(part.id, part.innerHTML);
  slider.addEventListener("pointerdown", () => (drag = Symbol("drag")));
  slider.addEventListener("input", () => navigate({ move: { position: slider.value / slider.max }, gesture: drag ?? "slides" }));
  for (const name of ["pointerup", "pointercancel"]) {
    addEventListener(name, () => {
      if (drag && !isBusy) saveEntry();
      [drag, isPressed] = [null, false];
    });
  }
  addEventListener("pointerdown", (event) => ([isPressed, lastPressed] = [event.button === 0, event.target]));
  addEventListener("input", (event) => event.target === refusal?.field && clearRefusal());
  addEventListener("click", onClick);
  addEventListener("submit", onSubmit);
  addEventListener("keydown", onKey);
  addEventListener("change", (event) => event.target.matches("select, [type=checkbox], [type=radio]") && event.target.form?.requestSubmit());
  addEventListener("popstate", onPopState);
  addEventListener("beforeunload", () => {
    places.set(entryId, currentPlace());
    saveEntry();
  });
  arrive({ url: location.href, place: history.state?.place });
  saveEntry();
  setTimeout(poll, POLL_MS / 4);
});
