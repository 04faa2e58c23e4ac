// The loop: shows an item, sends the person's decision, and asks for the next.

import { byId, element, isPlain, percent } from "./dom.js";
import { Form } from "./form.js";
import { Quoting } from "./quote.js";
import { showPause, showState } from "./status.js";
import { Text } from "./text.js";

const POLL_MILLISECONDS = 1000;
const GONE =
  "Shortlist has stopped. All that you accepted is saved: run the command again to go on.";

const text = new Text(byId("text"));
const form = new Form(byId("fields"), text);
const quoting = new Quoting(byId("targets"), text, form);
/** This tab's decisions and skips, with each item as it was left. */
const history = [];
let item = null;
/** Counts the items asked for, so that an undo can overtake a request that is still waiting. */
let turn = 0;
let isBusy = false;

async function call(action, body = {}) {
  const options = { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(action, options).catch(() => null);
  const reply = await response?.json().catch(() => null);
  if (!response?.ok) throw new Error(reply?.error ? `That failed: ${reply.error}` : GONE);
  if (byId("problem").textContent === GONE) say("");
  if (reply.state) showState(reply.state);
  return reply;
}

const pause = () => new Promise((resume) => setTimeout(resume, POLL_MILLISECONDS));

function say(problem) {
  byId("problem").textContent = problem;
  byId("problem").hidden = !problem;
}

function show(shown) {
  item = shown;
  byId("item").hidden = !item;
  byId("pause").hidden = Boolean(item);
  byId("item").inert = false;
  quoting.close();
  updateButtons();
  if (!item) return;
  byId("name").textContent = item.name;
  const sureness = item.confidence === null ? "No answer" : `${percent(item.confidence)} sure`;
  byId("why").textContent = item.is_at_random ? `Picked at random · ${sureness}` : sureness;
  byId("notes").replaceChildren(
    ...item.notes.map((note) => element("li", {}, `About this suggestion: ${note}`)),
  );
  text.show(item.text);
  form.show(item.fields);
  scrollTo(0, 0);
}

function updateButtons() {
  byId("accept").disabled = byId("skip").disabled = !item;
  byId("undo").disabled = !history.length;
}

async function advance() {
  const own = ++turn;
  item = null;
  byId("item").inert = true;
  while (own === turn) {
    const reply = await call("next").catch(complain);
    if (own !== turn) return;
    if (!reply) {
      await pause();
      continue;
    }
    show(reply.item);
    if (reply.item) return;
    showPause(reply.state, reply.is_finished);
    // A fit, or an undo in another tab, may bring more rows.
    if (reply.is_finished) await pause();
  }
}

/** Runs one action at a time, and shows any failure. The item stays as the person left it. */
async function act(action) {
  if (isBusy) return;
  isBusy = true;
  say("");
  await action().catch(complain);
  isBusy = false;
}

const complain = (error) => say(error.message);

function moveOn({ number }) {
  history.push({ number, item });
  document.activeElement.blur();
  advance();
}

const actions = {
  async accept() {
    if (!item) return;
    const fields = item.fields.map((field) => field.rows);
    const { place, suggested, overrules } = item;
    const reply = await call("accept", { place, suggested, fields, overrules });
    if (!reply.problem) return moveOn(reply);
    say(reply.problem);
    item.overrules ||= reply.is_disputed;
    if (reply.blamed) form.blame(reply.blamed);
  },
  async skip() {
    if (item) moveOn(await call("skip", { place: item.place }));
  },
  async undo() {
    if (!history.length) return;
    await call("undo", { number: history.at(-1).number });
    turn++;
    show(history.pop().item);
  },
  async fit() {
    if (!byId("fit").disabled) await call("fit");
  },
  reopen: () => call("reopen_skipped"),
};

for (const [name, action] of Object.entries(actions)) {
  byId(name).onclick = (event) => {
    if (event.detail) event.currentTarget.blur(); // After a click, Enter must not repeat it.
    if (event.detail <= 1) act(action); // A double click would reach a row that nobody has seen.
  };
}
form.onchange = () => say("");

document.addEventListener("keydown", (event) => {
  if (event.defaultPrevented || !isPlain(event)) return;
  // On a keyboard with no Latin letters, a key goes by its position.
  const name = /^[ -~]+$/.test(event.key) ? event.key : event.code.replace(/^(Key|Digit)/, "");
  const key = name.toLowerCase();
  const isInAField = byId("fields").contains(event.target);
  if (quoting.press(key)) event.preventDefault();
  else if (key === "enter" && !event.shiftKey && !event.target.matches("button")) {
    event.preventDefault();
    if (!event.repeat) act(actions.accept);
  } else if (!event.target.matches("textarea")) {
    // Among the fields, a letter may have been meant for a cell.
    const action = !isInAField && { s: actions.skip, u: actions.undo, f: actions.fit }[key];
    if (action && !event.repeat) act(action);
    if (action || (item && form.press(key))) event.preventDefault();
  }
});

setInterval(() => call("state").then(showState, complain), POLL_MILLISECONDS);
advance();
