// Puts text that the person selects into a field.
//
// It goes to the cell that was being edited. If there is none, a menu asks which field it is for.

import { button, element } from "./dom.js";

const MARGIN = 8;

export const standsInText = (cell) => ["quotation", "text", "number"].includes(cell.kind);

export class Quoting {
  #menu;
  #text;
  #form;

  constructor(menu, text, form) {
    [this.#menu, this.#text, this.#form] = [menu, text, form];
    let edited = null;
    document.addEventListener("pointerdown", (event) => {
      if (menu.contains(event.target)) return;
      edited = form.current;
      this.close();
    });
    document.addEventListener("pointerup", (event) => {
      const selected = menu.contains(event.target) ? null : text.selection();
      if (selected && edited && standsInText(edited.field.cells[edited.column])) {
        this.#quote(selected.value, edited);
      } else if (selected) this.#ask(selected);
    });
    // A finger selects by dragging handles, which send no pointer events.
    document.addEventListener("selectionchange", () => {
      const selected = matchMedia("(pointer: coarse)").matches && text.selection();
      if (selected) this.#ask(selected);
    });
  }

  close() {
    this.#menu.hidden = true;
  }

  /** Tells whether the key was for the menu. */
  press(key) {
    if (this.#menu.hidden) return false;
    if (key === "escape") this.close();
    else if (key === "enter" && !this.#menu.contains(document.activeElement))
      this.#menu.firstChild.focus();
    else if (/^[1-9]$/.test(key)) this.#menu.children[key - 1]?.click();
    else return false;
    return true;
  }

  #ask({ value, box }) {
    const targets = this.#form.fields.flatMap((field) =>
      field.cells.flatMap((cell, column) => (standsInText(cell) ? [{ field, column }] : [])),
    );
    this.#menu.replaceChildren(...targets.map((each, place) => this.#offer(value, each, place)));
    this.#menu.hidden = !targets.length;
    const left = Math.min(box.left, innerWidth - this.#menu.offsetWidth - MARGIN);
    const top = Math.min(box.bottom + MARGIN, innerHeight - this.#menu.offsetHeight - MARGIN);
    Object.assign(this.#menu.style, { left: `${Math.max(MARGIN, left)}px`, top: `${top}px` });
  }

  #offer(value, target, place) {
    const { field, column } = target;
    const { name, colour } = field.cells[column];
    const key = place < 9 && element("kbd", {}, `${place + 1}`);
    const words = element("bdi", {}, name ? `${field.name} · ${name}` : field.name);
    const take = () => this.#quote(value, target);
    const made = button(`colour-${colour}`, take, key, field.is_list && "+ ", words);
    return Object.assign(made, { role: "menuitem" });
  }

  /** With no row named, a list's last item gets the value if it lacks one, or else a new item. */
  #quote(value, { field, column, row }) {
    const last = field.rows.at(-1);
    row ??= field.is_list && last?.[column] !== "" ? field.cells.map(() => "") : last;
    row[column] = value;
    getSelection().removeAllRanges();
    this.close();
    this.#form.change(field, field.rows.includes(row) ? field.rows : [...field.rows, row]);
  }
}
