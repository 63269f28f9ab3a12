// This file leads from a button through the form and a question to the action.

const dialog = byId("dialog");
const confirmButton = byId("confirm");
const deliberate = byId("deliberate").querySelector("input");

// Confirm waits so long after the question has come, so that no click which was already on its way lands on it.
const readingTimeMs = 400;
// The process gets so long to answer, beyond the time that the action itself may wait.
const answerTimeoutMs = 20000;

let step = 0; // counts the dialog's changes, so that an answer to an earlier one is dropped
let asked = null; // the request and the answer of the question that is shown
let isReadable = false;

// send returns the process's answer. That has an error unless the request has succeeded, and
// isUnknown if nothing tells whether it has.
async function send(parameters, body) {
  const signal = AbortSignal.timeout(answerTimeoutMs + 1000 * (body?.wait_seconds ?? 0));
  const options = body && {method: "POST", headers: {"Content-Type": "application/json"}, body: JSON.stringify(body)};
  let response;
  try {
    response = await fetch(ownAddress(parameters), {...options, signal});
  } catch {
    return {error: "The process has not answered.", isUnknown: true};
  }
  const answer = await response.json().catch(() => null);
  if (typeof answer?.error === "string") {
    return {error: asSentence(answer.error)};
  }
  if (response.ok && (answer?.message || answer?.names)) {
    return answer;
  }
  if (response.redirected || [401, 403, 405].includes(response.status)) {
    return {error: `The request was refused (HTTP ${response.status}), so nothing was changed. Reload the page, and log in as an operator.`};
  }
  return {error: `The answer (HTTP ${response.status}) did not come from pconn.`, isUnknown: true};
}

function asSentence(error) {
  const text = error.replace(/^pconn: /, "");
  const opening = text.startsWith("etcd") ? text[0] : text.charAt(0).toUpperCase();
  return opening + text.slice(1) + (text.endsWith(".") ? "" : ".");
}

async function openDialog(button) {
  fillForm(button.dataset.action, JSON.parse(button.dataset.fields));
  dialog.showModal();
  showForm();
  if (button.hasAttribute("data-complete")) {
    ask();
  }
  const choices = await send({format: "choices"});
  if (choices.error) {
    showMistake(choices.error);
  } else {
    offerChoices(choices);
  }
}

function showForm() {
  step++;
  asked = null;
  form.hidden = false;
  byId("confirmation").hidden = true;
  focusForm();
}

// ask has the process put the action into words, and changes nothing.
async function ask() {
  let request;
  try {
    request = readForm();
  } catch (mistake) {
    showMistake(mistake.message, mistake.fieldName);
    return;
  }
  const own = ++step;
  showMistake("");
  showQuestion(request, {message: "Asking the process what this would do…"});
  byId("cancel").focus();
  const answer = await send({action: request.action}, {...request.body, dry_run: true});
  if (own !== step) {
    return;
  }
  if (answer.error) {
    showForm();
    showMistake(answer.error + (answer.isUnknown ? " Nothing was changed." : ""));
    return;
  }
  showQuestion(request, answer);
  setTimeout(() => {
    isReadable ||= own === step;
    updateConfirmButton();
  }, readingTimeMs);
}

function showQuestion(request, answer) {
  asked = {request, answer};
  isReadable = false;
  form.hidden = true;
  byId("confirmation").hidden = false;
  byId("question").textContent = answer.message;
  byId("question").toggleAttribute("data-warning", answer.warning === true);
  deliberate.checked = false;
  byId("deliberate").hidden = !(answer.changed && !answer.matched);
  confirmButton.hidden = !answer.changed;
  updateConfirmButton();
}

function mayConfirm() {
  const isMeant = asked?.answer.matched || deliberate.checked;
  return isReadable && asked?.answer.changed === true && isMeant;
}

function updateConfirmButton() {
  confirmButton.ariaDisabled = mayConfirm() ? null : "true";
}

async function carryOut({request, answer: question}) {
  dropEndedResults();
  const showResult = addResult();
  const sentAt = Date.now();
  const showPending = () => showResult("pending", `Not done yet: no answer after ${Math.round((Date.now() - sentAt) / 1000)} s. You confirmed: ${question.message}`);
  showPending();
  const ticker = setInterval(showPending, 1000);
  const answer = await send({action: request.action}, {...request.body, if_state: question.state, must_match: question.matched});
  clearInterval(ticker);
  if (answer.isUnknown) {
    showResult("failed", `${answer.error} The action may or may not have taken effect, so look at the rules. You confirmed: ${question.message}`);
  } else if (answer.error) {
    showResult("failed", answer.error);
  } else {
    showResult(answer.warning ? "warning" : "done", answer.message);
  }
  load();
}

// The second half of a double click, and a key that is held down, would press whatever has come up meanwhile.
addEventListener("click", event => {
  if (event.detail > 1 && event.target.closest("button")) {
    event.preventDefault();
    event.stopPropagation();
  }
}, true);
addEventListener("keydown", event => {
  if (event.repeat && event.key === "Enter") {
    event.preventDefault();
  }
}, true);

document.addEventListener("click", ({target}) => {
  const button = target.closest("button[data-action]:not([aria-disabled])");
  if (button) {
    button.focus(); // The dialog returns the focus to it, and Safari does not focus a button on a click.
    openDialog(button);
  }
});
form.addEventListener("submit", event => {
  event.preventDefault();
  ask();
});
confirmButton.addEventListener("click", () => {
  if (mayConfirm()) {
    const confirmed = asked;
    asked = null;
    dialog.close();
    carryOut(confirmed);
  }
});
deliberate.addEventListener("change", updateConfirmButton);
byId("back").addEventListener("click", showForm);
byId("cancel").addEventListener("click", () => dialog.close());
byId("close").addEventListener("click", () => dialog.close());
