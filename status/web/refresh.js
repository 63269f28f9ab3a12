// This file fetches the figures, tells their age, and filters them.

const refreshEveryMs = 2000;
const staleAfterMs = 6000;
const loadTimeoutMs = 10000;
const typingPauseMs = 150;

const filter = byId("filter");

let figuresFrom = Date.now(); // when the figures on the page were asked for
let failure = ""; // why the last load has failed
let loading = null; // the AbortController of the load under way
let nextLoad = setTimeout(refresh, refreshEveryMs);
let afterRearranging = null; // set from when the reader asks for a new order, until it has come

// ownAddress leaves out any user and password of the page's address, which fetch would refuse.
function ownAddress(parameters) {
  const address = new URL(location.origin + location.pathname + location.search);
  for (const [name, value] of Object.entries(parameters)) {
    address.searchParams.set(name, value);
  }
  return address;
}

function refresh() {
  if (document.hidden) {
    nextLoad = setTimeout(refresh, refreshEveryMs);
  } else {
    load();
  }
}

// load takes the place of any load under way, whose answer might otherwise come later and be older.
async function load() {
  clearTimeout(nextLoad);
  loading?.abort();
  const own = loading = new AbortController();
  const timeout = setTimeout(() => own.abort(), loadTimeoutMs);
  const askedAt = Date.now();
  const {next, problem} = await fetchFigures(own.signal);
  clearTimeout(timeout);
  if (loading !== own) {
    return;
  }
  nextLoad = setTimeout(refresh, refreshEveryMs);
  failure = problem ?? "";
  if (next) {
    show(next);
    figuresFrom = askedAt;
  }
  showAge();
}

async function fetchFigures(signal) {
  const keepsRows = !afterRearranging && !new URLSearchParams(location.search).has("all");
  const keys = keepsRows ? [...main.querySelectorAll("tr[data-key], .card")].map(row => row.dataset.key) : [];
  try {
    const response = await fetch(ownAddress({format: "figures", keep: keys.join(".")}), {signal});
    const next = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main[data-run]");
    if (response.ok && next) {
      return {next};
    }
    return {problem: response.ok ? "Log in again." : `HTTP ${response.status}.`};
  } catch {
    return {problem: "No answer."};
  }
}

function show(next) {
  if (next.dataset.run !== main.dataset.run) {
    noteRestart();
  }
  if (afterRearranging) {
    rearrange(next);
    afterRearranging();
    afterRearranging = null;
  } else {
    updateInPlace(next);
  }
  const problems = Number(main.dataset.problems);
  document.title = problems > 0 ? `(${problems}) pconn` : "pconn";
  setText(byId("tally"), problems === 1 ? "1 problem" : `${problems} problems`);
}

function setText(element, text) {
  if (element.textContent !== text) { // A screen reader would say it again.
    element.textContent = text;
  }
}

// showAge runs on a timer of its own, so that a load which hangs cannot hold it up.
function showAge() {
  const ageMs = Date.now() - figuresFrom;
  const seconds = Math.floor(ageMs / 1000);
  const isStale = failure !== "" || ageMs > staleAfterMs;
  document.body.classList.toggle("stale", isStale);
  setText(byId("stale"), isStale ? failure || "No answer." : "");
  setText(byId("age"), `Figures are ${seconds < 120 ? seconds + " s" : Math.floor(seconds / 60) + " min"} old`);
  if (isStale) {
    document.title = "(stale) pconn";
  }
}

function applyFilter() {
  const address = ownAddress({q: filter.value.trim()});
  history.replaceState(null, "", address.search);
  afterRearranging = showMatches;
  load();
}

function showMatches() {
  if (filter.value.trim() === "") {
    scrollTo(0, 0);
    return;
  }
  const firstMatch = main.querySelector(":is(#rules, #classes, #tenants, #pools) tr[data-key]");
  (firstMatch?.closest("section") ?? byId("pools")).scrollIntoView();
}

let typing;
filter.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(applyFilter, typingPauseMs);
});
byId("search").addEventListener("submit", event => {
  event.preventDefault();
  clearTimeout(typing);
  applyFilter();
});
byId("sort").addEventListener("click", event => {
  event.preventDefault();
  afterRearranging ??= () => {};
  load();
});
document.addEventListener("visibilitychange", () => {
  if (!document.hidden) {
    load();
  }
});
setInterval(showAge, 500);
showAge();
