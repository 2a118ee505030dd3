// Every page works without this. It follows links in place, redraws when the spec is saved, and adds shortcuts.
"use strict";

const POLL_MILLISECONDS = 400;
const PARTS = ["top", "status", "plan", "main"];
// Each part as the server sent it. One that comes again unchanged is left alone, so that its sound plays on.
const sent = Object.fromEntries(PARTS.map((id) => [id, document.getElementById(id).innerHTML]));
let address = location.pathname + location.search;
let latestRequest = 0;
let isLoading = false;
let hasMoved = false;

function selectorOf(element) {
  if (element.id) return `#${CSS.escape(element.id)}`;
  const name = ["aria-label", "href"].find((it) => element.hasAttribute(it));
  return name && `${element.localName}[${name}="${CSS.escape(element.getAttribute(name))}"]`;
}

function replace(part, html) {
  const focused = part !== document.activeElement && part.contains(document.activeElement) && document.activeElement;
  const typed = focused && !hasMoved && focused.value;
  const opened = [...part.querySelectorAll("details[open][id]")].map(selectorOf);
  part.innerHTML = html;
  for (const selector of opened) part.querySelector(selector)?.setAttribute("open", "");
  if (!focused) return;
  const selector = selectorOf(focused);
  const same = (selector && part.querySelector(selector)) || part.querySelector("[aria-current=step]") || part;
  if (typed && same.localName === "input") same.value = typed;
  same.focus({ preventScroll: true });
  if (same.localName === "input") same.setSelectionRange(same.value.length, same.value.length);
}

function showError() {
  document.querySelector(".has-error + .diagnostic")?.scrollIntoView({ block: "nearest" });
}

function showPlace() {
  document.getElementById("main").scrollTop = 0;
  document.getElementById(location.hash.slice(1))?.scrollIntoView();
  document.querySelector("[aria-current=step]")?.scrollIntoView({ block: "nearest" });
  showError();
}

async function load() {
  const request = ++latestRequest;
  isLoading = true;
  try {
    const text = await (await fetch(address)).text();
    if (request !== latestRequest) return;
    const page = new DOMParser().parseFromString(text, "text/html");
    const isWaiting = "waiting" in page.body.dataset;
    for (const id of PARTS) {
      const html = page.getElementById(id).innerHTML;
      // What is shown stays, faded, until there is something to take its place.
      const stays = isWaiting && (id === "main" || (id === "plan" && !html));
      if (!stays && html !== sent[id]) replace(document.getElementById(id), (sent[id] = html));
    }
    document.title = page.title;
    document.body.dataset.version = page.body.dataset.version;
    for (const name of ["data-busy", "data-waiting"]) document.body.toggleAttribute(name, page.body.hasAttribute(name));
    if (isWaiting) return;
    if (hasMoved) showPlace();
    else showError();
    hasMoved = false;
  } finally {
    if (request === latestRequest) isLoading = false;
  }
}

function go(url) {
  if (url) history.pushState(null, "", url);
  if (!url && address === location.pathname + location.search) return;
  address = location.pathname + location.search;
  hasMoved = true;
  document.body.toggleAttribute("data-waiting", true);
  load().catch(() => document.body.toggleAttribute("data-offline", true));
}

async function watch() {
  try {
    if (!document.hidden && !isLoading) {
      const { version, busy, waiting } = document.body.dataset;
      const isBusy = busy !== undefined || waiting !== undefined;
      if (isBusy || version !== (await (await fetch("/version")).text())) await load();
      document.body.toggleAttribute("data-offline", false);
    }
  } catch {
    document.body.toggleAttribute("data-offline", true);
  }
  setTimeout(watch, POLL_MILLISECONDS);
}

addEventListener("popstate", () => go());
addEventListener("click", (event) => {
  const ofPicture = event.target.matches(".card img") && event.target.closest(".card").querySelector("header a");
  const link = ofPicture?.checkVisibility?.() ? ofPicture : event.target.closest("a[href^='/']");
  const url = link?.getAttribute("href");
  if (!url || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(url);
});
addEventListener("submit", (event) => {
  event.preventDefault();
  const query = new URLSearchParams([...new FormData(event.target)].filter(([, value]) => value));
  go(location.pathname + (query.size ? `?${query}` : ""));
});
addEventListener("change", (event) => event.target.localName === "select" && event.target.form.requestSubmit());
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const target = document.querySelector(`[data-key="${CSS.escape(event.key)}"]`);
  if (!target) return;
  event.preventDefault();
  if (target.localName === "input") target.select();
  else target.click();
});
showPlace();
setTimeout(watch, POLL_MILLISECONDS);
