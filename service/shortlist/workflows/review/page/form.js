// The answer's fields. It edits their `rows` in place, and editor.py says what those are.

import { button, element, isPlain, percent } from "./dom.js";
import { Options, search } from "./options.js";
import { standsInText } from "./quote.js";
import { COLOURS } from "./text.js";

const MOST_RUNNERS_UP = 4;
const LEAST_CONFIDENCE_TO_OFFER = 0.01;
const LOW_CONFIDENCE = 0.7;
const PLACEHOLDERS = { choice: "Search the choices", json: "JSON" };

export class Form {
  onchange = () => {};
  fields = [];
  /** The cell that has the focus, as its field, row and column. */
  current = null;
  #box;
  #text;
  #options = new Options();

  constructor(box, text) {
    [this.#box, this.#text] = [box, text];
  }

  show(fields) {
    let colours = 0;
    for (const cell of fields.flatMap((field) => field.cells)) cell.colour = colours++ % COLOURS;
    [this.fields, this.current] = [fields, null];
    this.#box.replaceChildren(...fields.map(() => element("div", { role: "group" })));
    fields.forEach((field) => this.#draw(field));
    this.#refresh();
  }

  change(field, rows) {
    field.rows = rows;
    document.activeElement.blur();
    this.#draw(field);
    this.#refresh();
  }

  /** Marks the field or the item that keeps the answer from being saved. Empty rows are no items. */
  blame({ field, item }) {
    const box = this.#box.children[field];
    const isItem = (row) => [...row.querySelectorAll("textarea")].some((cell) => cell.value.trim());
    const blamed = [...box.querySelectorAll(".row")].filter(isItem)[item] ?? box;
    blamed.classList.add("blamed");
    if (!blamed.contains(document.activeElement)) blamed.querySelector("textarea, .add").focus();
  }

  /** Takes a key that was pressed outside any cell, and tells whether it did anything. */
  press(key) {
    if (/^[1-9]$/.test(key)) this.#runnersUp()[key - 1]?.click();
    else if (key === "escape") document.activeElement.blur();
    else if (["e", "/"].includes(key)) this.#leastSure()?.focus();
    else if (/^arrow(up|down)$/.test(key) && !this.#text.takesArrows) {
      this.#step(key === "arrowdown" ? 1 : -1);
    } else return false;
    return true;
  }

  #draw(field) {
    const box = this.#boxOf(field);
    const add = () => {
      this.change(field, [...field.rows, field.cells.map(() => "")]);
      [...box.querySelectorAll(".row")].at(-1).querySelector("textarea").focus();
    };
    box.className = `field colour-${field.cells[0].colour}${field.is_list ? " list" : ""}`;
    box.classList.toggle("wide", field.cells.length > 1);
    box.ariaLabel = field.name;
    box.replaceChildren(
      element("h3", { dir: "auto" }, field.name),
      ...field.rows.map((row, place) => this.#row(field, row, place)),
      element("div", { className: "more" }, field.is_list && button("add", add, "+ Add")),
    );
    this.#rate(field);
  }

  #row(field, row, place) {
    const cells = field.cells.map((_, column) => this.#cell({ field, row, column }));
    const remove = (event) => {
      this.change(field, field.rows.toSpliced(place, 1));
      if (!event.detail) this.#boxOf(field).querySelector(".add").focus(); // It was by a key.
    };
    const parts = [
      element("div", { className: "cells" }, ...cells),
      element("span", { className: "confidence" }),
      field.is_list && Object.assign(button("remove", remove, "×"), { ariaLabel: "Remove" }),
    ];
    return element("div", { className: "row" }, ...parts);
  }

  #cell(at) {
    const { field, row, column } = at;
    const { name, kind, options, colour } = field.cells[column];
    const cell = element("textarea", {
      value: row[column],
      rows: 1,
      dir: "auto",
      spellcheck: false,
      role: "combobox",
      ariaExpanded: "false",
      ariaLabel: `${field.name} ${name}`.trim(),
      placeholder: PLACEHOLDERS[kind] ?? "none",
    });
    const set = (value) => {
      row[column] = value;
      cell.closest(".blamed")?.classList.remove("blamed");
      this.#rate(field);
      this.#refresh();
    };
    const open = (found, active) =>
      this.#options.open(cell, found, active, (v) => set((cell.value = v)));
    cell.oninput = () => {
      set(cell.value);
      if (kind === "choice") open(search(options, cell.value), cell.value ? 0 : -1);
      else if (kind === "quotation" || kind === "text") open(this.#text.phrases(cell.value), -1);
    };
    cell.onclick = () => kind === "choice" && open(options, options.indexOf(cell.value));
    cell.onfocus = () => {
      if (kind !== "json") cell.select();
      this.current = at;
      this.#highlight();
      this.#text.reveal(cell.value);
    };
    cell.onblur = () => {
      this.current = null;
      this.#options.close();
      this.#highlight();
    };
    cell.onkeydown = (event) => {
      if (this.#options.press(event) || this.#pressInCell(event, at)) event.preventDefault();
    };
    const caption = name && element("span", { dir: "auto" }, name);
    return element("div", { className: `cell ${kind} colour-${colour}` }, caption, cell);
  }

  #pressInCell(event, { field, row }) {
    if (!isPlain(event)) return false;
    const lineHeight = parseFloat(getComputedStyle(event.target).lineHeight);
    const isOneLine = event.target.scrollHeight < 2 * lineHeight;
    if (event.key === "Escape") event.target.blur();
    else if (/^Arrow(Up|Down)$/.test(event.key) && isOneLine)
      this.#step(event.key === "ArrowDown" ? 1 : -1);
    else if (event.key === "Backspace" && field.is_list && !row.some(Boolean) && !event.repeat) {
      event.target.closest(".row").querySelector(".remove").click();
    } else return false;
    return true;
  }

  /** Shows the confidence in each row, and offers the likeliest values that the field lacks. */
  #rate(field) {
    const box = this.#boxOf(field);
    const known = new Map(field.known.map((each) => [JSON.stringify(each.cells), each]));
    for (const [place, meter] of box.querySelectorAll(".confidence").entries()) {
      const found = known.get(JSON.stringify(field.rows[place]));
      const confidence = found?.confidence ?? null;
      const isEdited = !found && field.known.length > 0;
      meter.textContent = confidence === null ? (isEdited ? "edited" : "") : percent(confidence);
      meter.dataset.confidence = confidence ?? 1;
      meter.classList.toggle("low", confidence !== null && confidence < LOW_CONFIDENCE);
    }
    for (const row of field.rows) known.delete(JSON.stringify(row));
    const chance = (each) => each.confidence ?? 1;
    const others = [...known.values()].filter((each) => chance(each) >= LEAST_CONFIDENCE_TO_OFFER);
    others.sort((one, other) => chance(other) - chance(one));
    for (const old of box.querySelectorAll(".runner-up")) old.remove();
    box.lastChild.append(
      ...others.slice(0, MOST_RUNNERS_UP).map((each) => this.#runnerUp(field, each)),
    );
  }

  #runnerUp(field, { cells, confidence }) {
    const take = () => this.change(field, [...(field.is_list ? field.rows : []), [...cells]]);
    const words = cells.filter(Boolean).join(" · ");
    const value = words ? element("bdi", {}, words) : element("i", {}, "none");
    const share = confidence !== null && element("small", {}, percent(confidence));
    return button("runner-up", take, element("kbd"), field.is_list && "+ ", value, share);
  }

  #runnersUp() {
    return this.#box.querySelectorAll(".runner-up");
  }

  #refresh() {
    for (const [place, { firstChild: key }] of this.#runnersUp().entries()) {
      [key.textContent, key.hidden] = [place + 1, place >= 9];
      key.parentNode.tabIndex = key.hidden ? 0 : -1; // Tab passes those that have a key.
    }
    this.#highlight();
    this.onchange();
  }

  #highlight() {
    const values = this.fields.flatMap(({ cells, rows }) =>
      rows.flatMap((row) =>
        cells.flatMap((cell, at) => (standsInText(cell) ? [[row[at], cell.colour]] : [])),
      ),
    );
    this.#text.highlight(values, this.current?.row[this.current.column]);
  }

  #leastSure() {
    const sureness = (row) => Number(row.querySelector(".confidence").dataset.confidence);
    const [row] = [...this.#box.querySelectorAll(".row")].sort(
      (one, other) => sureness(one) - sureness(other),
    );
    return (row ?? this.#box).querySelector("textarea, .add");
  }

  #step(direction) {
    const stops = [...this.#box.querySelectorAll("textarea, .add")];
    const place = stops.indexOf(document.activeElement);
    stops.at(place < 0 ? Math.min(direction, 0) : (place + direction) % stops.length)?.focus();
  }

  #boxOf(field) {
    return this.#box.children[this.fields.indexOf(field)];
  }
}
