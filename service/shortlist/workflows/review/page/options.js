// The list that opens under a cell: a field's choices, or the phrases that it could quote.

import { element, isPlain } from "./dom.js";

const MOST_SHOWN = 200;

const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

/** The choices that have every typed word. An exact match comes first, and then those that start so. */
export function search(choices, typed) {
  const wanted = folded(typed.trim());
  const words = wanted.split(/[\s_-]+/);
  const rank = (choice) => (folded(choice) === wanted) + folded(choice).startsWith(wanted);
  const found = choices.filter((choice) => words.every((word) => folded(choice).includes(word)));
  return found.sort((one, other) => rank(other) - rank(one));
}

export class Options {
  #list = element("ul", { id: "options", role: "listbox" });
  #cell = null;
  #take;
  #active = -1;

  constructor() {
    this.#list.onmousedown = (event) => event.preventDefault(); // The cell keeps the focus.
  }

  /** `active` is the position of the option that Enter would take, or -1. */
  open(cell, options, active, take) {
    this.close();
    if (!options.length) return;
    [this.#cell, this.#take] = [cell, take];
    const item = (option, place) => {
      const onclick = () => this.#choose(place);
      return element("li", { id: `option-${place}`, role: "option", dir: "auto", onclick }, option);
    };
    this.#list.replaceChildren(...options.slice(0, MOST_SHOWN).map(item));
    cell.after(this.#list);
    cell.ariaExpanded = "true";
    cell.setAttribute("aria-controls", this.#list.id);
    this.#list.scrollIntoView({ block: "nearest" });
    this.#activate(active);
  }

  close() {
    if (!this.#cell) return;
    this.#cell.ariaExpanded = "false";
    this.#cell.removeAttribute("aria-activedescendant");
    this.#cell = null;
    this.#list.remove();
  }

  /** Tells whether the key was for the list. */
  press(event) {
    if (event.key === "Enter" && this.#active < 0) this.close();
    if (!this.#cell || !isPlain(event)) return false;
    const count = this.#list.children.length;
    if (event.key === "ArrowDown") this.#activate((this.#active + 1) % count);
    else if (event.key === "ArrowUp")
      this.#activate((Math.max(this.#active, 0) + count - 1) % count);
    else if (event.key === "Enter" && this.#active >= 0) this.#choose(this.#active);
    else if (event.key === "Escape") this.close();
    else return false;
    return true;
  }

  #activate(place) {
    this.#active = place;
    for (const [at, item] of [...this.#list.children].entries())
      item.ariaSelected = `${at === place}`;
    this.#list.children[place]?.scrollIntoView({ block: "nearest" });
    this.#cell.setAttribute("aria-activedescendant", this.#list.children[place]?.id ?? "");
  }

  #choose(place) {
    const option = this.#list.children[place].textContent;
    this.close();
    this.#take(option);
  }
}
