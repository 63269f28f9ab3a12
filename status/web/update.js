// This file brings the page up to date without moving what the reader may be aiming at.

const main = document.querySelector("main");
const header = document.querySelector("header");
const byId = id => document.getElementById(id);

// updateInPlace keeps the rows, their order, the focus and the selection.
function updateInPlace(next) {
  const anchor = findAnchor();
  const topBefore = anchor?.getBoundingClientRect().top;
  keepHeights();
  updateNode(main, next);
  dropPastProblems(anchor);
  if (anchor?.isConnected) {
    const shift = anchor.getBoundingClientRect().top - topBefore;
    if (Math.abs(shift) >= 0.5) {
      scrollBy(0, shift);
    }
  }
}

// A problem that has gone stays for so long. If all stayed, they would push the present ones off the screen.
const pastProblemMs = 30000;
const goneSince = new WeakMap();

// dropPastProblems waits while that would move something that the reader is aiming at.
function dropPastProblems(anchor) {
  const section = byId("problems");
  const isScrolledAway = section.getBoundingClientRect().bottom < 0;
  const startsWithPastProblem = anchor?.matches(".card[data-gone]");
  const mayDrop = anchor === undefined || isScrolledAway || startsWithPastProblem;
  for (const card of section.querySelectorAll(".card")) {
    if (!card.hasAttribute("data-gone")) {
      goneSince.delete(card);
    } else if (!goneSince.has(card)) {
      goneSince.set(card, Date.now());
    } else if (mayDrop && Date.now() - goneSince.get(card) > pastProblemMs && !card.matches(":hover, :focus-within")) {
      card.remove();
    }
  }
}

// rearrange takes the new order, and drops the rows that have gone.
function rearrange(next) {
  updateAttributes(main, next);
  main.replaceChildren(...next.childNodes);
}

// findAnchor returns the element that must stay where it is on the screen, if there is one.
function findAnchor() {
  const isInView = element => {
    const box = element.getBoundingClientRect();
    return box.top >= header.offsetHeight && box.bottom <= innerHeight;
  };
  const pointedAt = main.querySelector("button:hover") ?? main.querySelector("tr:hover button, .card:hover button");
  if (pointedAt) {
    return pointedAt;
  }
  const focused = main.querySelector("button:focus, a:focus");
  if (focused && isInView(focused)) {
    return focused;
  }
  // At the top of the page, a new problem must come into view.
  return scrollY > 0 ? [...main.querySelectorAll("tr[data-key], .card")].find(isInView) : undefined;
}

const boxes = () => [...main.querySelectorAll("h2, h3, dl, tr[data-key], .card, #lag")];

// keepHeights lets boxes grow but not shrink, so that the page does not twitch as texts come and go.
function keepHeights() {
  const measured = boxes().map(box => [box, box.getBoundingClientRect().height]);
  for (const [box, height] of measured) {
    const isTableRow = box.tagName === "TR" && !isNarrow.matches;
    box.style[isTableRow ? "height" : "minHeight"] = height + "px";
  }
}

const isNarrow = matchMedia("(max-width: 900px)");
let lastWidth = innerWidth;
addEventListener("resize", () => {
  if (innerWidth !== lastWidth) { // A phone changes the height whenever it hides its address bar.
    lastWidth = innerWidth;
    boxes().forEach(box => box.style.height = box.style.minHeight = "");
  }
});

function updateNode(node, next) {
  if (node.nodeName !== next.nodeName) {
    node.replaceWith(next);
  } else if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== next.data) {
      node.data = next.data;
    }
  } else {
    updateAttributes(node, next);
    (node.hasAttribute("data-list") ? updateList : updateChildren)(node, next);
  }
}

function updateAttributes(element, next) {
  for (const name of element.getAttributeNames()) {
    if (name !== "style" && !next.hasAttribute(name)) {
      element.removeAttribute(name);
    }
  }
  for (const {name, value} of next.attributes) {
    // A section that has been shown stays, with its rows that have gone.
    if (name !== "hidden" && element.getAttribute(name) !== value) {
      element.setAttribute(name, value);
    }
  }
}

function updateChildren(element, next) {
  const present = [...element.childNodes];
  const wanted = [...next.childNodes];
  wanted.forEach((child, i) => i < present.length ? updateNode(present[i], child) : element.append(child));
  present.slice(wanted.length).forEach(child => child.remove());
}

// rowsOf returns a list's rows by their keys. Pools that look alike have one key, and are numbered.
function rowsOf(list) {
  const rows = new Map();
  for (const row of list.children) {
    let key = row.dataset.key;
    for (let n = 2; rows.has(key); n++) {
      key = row.dataset.key + " " + n;
    }
    rows.set(key, row);
  }
  return rows;
}

function updateList(list, next) {
  const present = rowsOf(list);
  const wanted = rowsOf(next);
  for (const [key, row] of present) {
    if (wanted.has(key)) {
      updateNode(row, wanted.get(key));
    } else {
      markGone(row);
    }
  }
  for (const [key, row] of wanted) {
    if (present.has(key)) {
      continue;
    }
    if (makeRoom(list)) {
      list.append(row);
    } else {
      list.dataset.full = "";
    }
  }
}

// markGone does not use the attribute "disabled", which would drop the focus.
function markGone(row) {
  row.dataset.gone = "";
  row.title = "This has gone. Sort again to drop it.";
  for (const button of row.matches("button") ? [row] : row.querySelectorAll("button")) {
    button.setAttribute("aria-disabled", "true");
  }
}

// makeRoom tells whether a list can take one more row. If it is full, a row that has gone makes way.
function makeRoom(list) {
  const room = Number(list.dataset.list);
  if (room === 0 || list.children.length < room) {
    return true;
  }
  const leaving = [...list.children].findLast(row => row.matches("[data-gone]:not(:hover, :focus-within)"));
  leaving?.remove();
  return leaving !== undefined;
}
