// Shows how the review stands: the counts, the task's quality, a fit's progress, and the end.

import { byId, element, percent } from "./dom.js";

const number = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const faint = (words) => element("small", {}, words);

export function showState(state) {
  document.title = `${state.file} · Shortlist review`;
  byId("file").textContent = state.file;
  byId("reviewed").replaceChildren(number(state.reviewed), faint(` of ${number(state.rows)}`));
  const isEstimate = state.is_certified && state.unrated;
  byId("needy").replaceChildren(isEstimate ? faint("about ") : "", number(state.needy));
  const { exact = null, f1, items } = state.quality ?? {};
  const details = () =>
    faint(` of ${counted(items, "typical label")} · F1 ${(100 * f1).toFixed(0)}`);
  byId("quality").replaceChildren(
    ...(exact === null ? [faint("not measured yet")] : [percent(exact), details()]),
  );

  byId("fit").disabled = Boolean(state.fit || state.labels_lacking);
  byId("fit").firstChild.data = state.has_task ? "Fit again " : "Fit ";
  const [done, total] = state.fit
    ? [state.fit.done, state.fit.total]
    : [state.reviewed, state.reviewed + state.needy];
  byId("progress").classList.toggle("fitting", Boolean(state.fit));
  if (total) byId("progress").value = done / total;
  else byId("progress").removeAttribute("value");

  const failure = state.fit_error ? `The fit failed: ${state.fit_error}` : "";
  const trouble = state.fault ? `The model gave no answer: ${state.fault}` : failure;
  const status = trouble || statusOf(state);
  if (byId("status").textContent !== status) byId("status").textContent = status;
  byId("status").classList.toggle("failed", Boolean(trouble));
}

function statusOf(state) {
  if (state.fit) {
    const { stage, done, total } = state.fit;
    return `Fitting. ${stage}${total ? `: ${done} of ${total}` : "…"}`;
  }
  if (state.labels_lacking) {
    return `A first fit needs ${counted(state.labels_lacking, "more label")}.`;
  }
  const level = percent(state.level);
  const parts = [
    state.fit_note,
    state.is_certified && `The rows that you are not shown are at least ${level} right.`,
    state.obstacle && `Every row needs a person for now. ${state.obstacle}`,
    state.unrated && `The task has ${counted(state.unrated, state.unit)} left to rate.`,
  ];
  return parts.filter(Boolean).join(" ") || `Decisions go to ${state.labels_file}.`;
}

/** What stands in place of an item: a wait for the model, or the end. */
export function showPause(state, isFinished) {
  const [advice, command] = isFinished ? state.next_step : ["", ""];
  const end = state.skipped
    ? `Only skipped ${state.unit}s are left`
    : "Nothing more needs a person";
  const wait = state.is_certified ? "Looking for doubtful rows…" : "The model is answering…";
  for (const [id, words] of Object.entries({
    "pause-title": isFinished ? end : wait,
    "pause-text": advice,
    command,
    reopen: isFinished && state.skipped ? `Go through the ${number(state.skipped)} skipped` : "",
  })) {
    if (byId(id).textContent !== words) byId(id).textContent = words; // That keeps a selection.
    byId(id).hidden = !words;
  }
}
