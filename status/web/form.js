// This file fills the form and reads it.

const form = byId("form");
const field = name => form.querySelector(`[name="${name}"]`);
const labelOf = name => field(name).closest("label");

// These are the kinds of number: the least and the most that can be typed, and the words that stand for one.
const socketCount = {least: 1, words: {}};
const budget = {least: 1, words: {default: 0, unlimited: -1}};
const seconds = {least: 0, most: 600, words: {}};
const classNumbers = {
  max: {least: 1, words: {unlimited: -1}},
  reserved: {least: 0, words: {}},
  priority: {least: -1000000, most: 1000000, words: {}},
};

const keyNames = ["tenant", "server", "user", "database", "persist_id"];
const setting = {names: [], numbers: {limit: budget}};

// An action takes names and numbers. With inFleet it can be sent to all processes, and with expires it lasts there.
const actions = {
  "cap": {names: keyNames, numbers: {limit: socketCount}, inFleet: true, expires: true},
  "uncap": {names: keyNames, numbers: {}, inFleet: true},
  "block": {names: keyNames, numbers: {}, inFleet: true, expires: true},
  "unblock": {names: keyNames, numbers: {}, inFleet: true},
  "retire": {names: keyNames, numbers: {}, inFleet: true},
  "kill": {names: keyNames, numbers: {}, inFleet: true},
  "offboard": {names: keyNames, numbers: {wait_seconds: seconds}},
  "server-limit": {names: ["server"], numbers: {limit: budget}, inFleet: true, expires: true},
  "pause": {names: ["server"], numbers: {wait_seconds: seconds}, inFleet: true, expires: true},
  "resume": {names: ["server"], numbers: {}, inFleet: true},
  "class": {names: ["name"], numbers: classNumbers, inFleet: true, expires: true},
  "lift": {names: ["id"], numbers: {}, inFleet: true},
  "max-conns": setting,
  "max-conns-per-server": setting,
  "max-dials-per-server": setting,
  "max-waiters": setting,
};

let presentValues = null; // as the process has last told them
const edited = new Set(); // the numbers that the operator has typed, or a button has suggested

const chosenAction = () => actions[field("verb").value];
const mayGoToFleet = () => main.dataset.fleet === "true" && chosenAction().inFleet === true;
const goesToFleet = () => mayGoToFleet() && field("fleet").value === "true";
const mayExpire = () => goesToFleet() && chosenAction().expires === true;

function fillForm(action, values) {
  form.reset();
  edited.clear();
  presentValues = null;
  field("verb").value = action;
  for (const [name, value] of Object.entries(values)) {
    field(name).value = String(value);
    edited.add(name);
  }
  showMistake("");
  showFields();
}

function offerChoices(choices) {
  presentValues = choices.present;
  for (const list of form.querySelectorAll("datalist")) {
    const names = choices.names[list.id.replace("all-", "")] ?? [];
    list.replaceChildren(...names.map(name => new Option("", name)));
  }
  showFields();
}

function showFields() {
  const {names, numbers} = chosenAction();
  const shown = ["verb", ...names, ...Object.keys(numbers)];
  for (const control of form.querySelectorAll("input, select")) {
    labelOf(control.name).hidden = !shown.includes(control.name);
  }
  labelOf("fleet").hidden = !mayGoToFleet();
  labelOf("expires_seconds").hidden = !mayExpire();
  for (const name of names) {
    field(name).placeholder = names === keyNames ? "any" : "";
  }

  const present = findPresentValues();
  for (const [name, kind] of Object.entries(numbers)) {
    const value = present?.[name];
    const knowsCaps = field("verb").value === "cap" && presentValues !== null;
    const whenAbsent = knowsCaps ? "Now no cap. " : "";
    const now = value === undefined ? whenAbsent : `Now ${value}. `;
    labelOf(name).querySelector("small").textContent = `${now}Type ${describe(kind)}.`;
    const wanted = value ?? field(name).defaultValue;
    if (!edited.has(name) && field(name).value !== wanted) {
      field(name).value = wanted;
      if (document.activeElement === field(name)) {
        field(name).select(); // Otherwise what is typed next would be added to it.
      }
    }
  }
}

function findPresentValues() {
  const isTarget = target => chosenAction().names.every(name => (target[name] ?? "") === field(name).value.trim());
  const isMeant = entry => entry.action === field("verb").value && entry.fleet === goesToFleet() && isTarget(entry.target);
  return presentValues?.find(isMeant)?.values;
}

function describe({least, most, words}) {
  const range = most === undefined ? `a whole number of at least ${least}` : `a whole number from ${least} to ${most}`;
  return [range, ...Object.keys(words).map(word => `“${word}”`)].join(", or ");
}

class Mistake extends Error {
  constructor(fieldName, message) {
    super(message);
    this.fieldName = fieldName;
  }
}

function readNumber(name, kind) {
  const typed = field(name).value.trim();
  const text = typed.normalize("NFKC").toLowerCase().replace("−", "-");
  if (Object.hasOwn(kind.words, text)) {
    return kind.words[text];
  }
  const number = /^[+-]?\d{1,9}$/.test(text) ? Number(text) : NaN;
  if (number >= kind.least && number <= (kind.most ?? Infinity)) {
    return number;
  }
  const label = labelOf(name).querySelector("span").textContent;
  throw new Mistake(name, `${label} ${typed === "" ? "is empty" : `cannot be “${typed}”`}. Type ${describe(kind)}.`);
}

// readForm returns the action's name and its JSON, or throws a Mistake.
function readForm() {
  const action = field("verb").value;
  const {names, numbers} = chosenAction();
  const body = {};
  for (const name of names) {
    if (field(name).value.trim() !== "") {
      body[name] = field(name).value.trim();
    }
  }
  if (names.length > 0 && Object.keys(body).length === 0) {
    const labels = names.map(name => labelOf(name).querySelector("span").textContent);
    throw new Mistake(names[0], `Fill in ${labels.length > 1 ? "at least one of " : ""}${labels.join(", ")}.`);
  }
  // A class has three numbers, and those that were not edited stay as they are by then.
  const isClass = action === "class";
  for (const [name, kind] of Object.entries(numbers)) {
    if (!isClass || edited.has(name)) {
      body[name] = readNumber(name, kind);
    }
  }
  if (isClass) {
    body.keep_omitted = true;
  }
  if (goesToFleet()) {
    body.fleet = true;
  }
  if (mayExpire() && field("expires_seconds").value !== "") {
    body.expires_seconds = Number(field("expires_seconds").value);
  }
  return {action, body};
}

function showMistake(text, fieldName) {
  byId("mistake").textContent = text;
  form.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
  if (fieldName) {
    field(fieldName).setAttribute("aria-invalid", "true");
    field(fieldName).focus();
    field(fieldName).select();
  }
}

// focusForm goes to the first field that is likely to need typing.
function focusForm() {
  const {names, numbers} = chosenAction();
  const hasTarget = names.length === 0 || names.some(name => field(name).value !== "");
  const control = field(hasTarget ? Object.keys(numbers)[0] ?? "verb" : "verb");
  control.focus();
  control.select?.();
}

form.addEventListener("input", ({target}) => {
  if (target.name === "verb") { // A number that was meant for one action must not pass to another.
    edited.clear();
  } else {
    edited.add(target.name);
  }
  showFields();
});
