// This file shows how actions have ended, at the foot of the screen.

const results = byId("results");

// A success is green only for so long, since the page's figures say what holds now.
const greenForMs = 30000;

// addResult returns a function that sets the new entry's tone and text.
function addResult() {
  const entry = Object.assign(document.createElement("div"), {className: "card"});
  const text = document.createElement("span");
  const dismiss = Object.assign(document.createElement("button"), {textContent: "Dismiss", onclick: () => entry.remove()});
  entry.append(text, dismiss);
  return (tone, words) => {
    const isPending = tone === "pending";
    entry.dataset.tone = tone;
    text.textContent = isPending ? words : new Date().toLocaleTimeString() + ": " + words;
    dismiss.hidden = isPending;
    if (!entry.isConnected) {
      results.append(entry);
    }
    if (tone === "done") {
      setTimeout(() => entry.dataset.tone = "past", greenForMs);
    }
  };
}

function dropEndedResults() {
  results.querySelectorAll(".card:not([data-tone=pending])").forEach(entry => entry.remove());
}

function noteRestart() {
  dropEndedResults();
  addResult()("warning", "The process has restarted, or another one answers at this address. What was set for the earlier process alone does not hold here.");
}
