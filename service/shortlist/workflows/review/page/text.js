// Shows the item's text, highlights the answer's values in it, and reads what the person selects.
//
// The text is a single node, and highlights are ranges over it. So values may overlap, and marking
// part of a word breaks neither its shaping nor its direction.

export const COLOURS = 8;

const UNSPACED = "\\p{sc=Han}\\p{sc=Hiragana}\\p{sc=Katakana}\\p{sc=Thai}\\p{sc=Lao}\\p{sc=Khmer}";
/** A character of a script in which spaces part the words. */
const LETTER = `(?:(?![${UNSPACED}])[\\p{L}\\p{M}\\p{N}])`;
const INSIDE_A_WORD = new RegExp(`(?<=${LETTER})(?=${LETTER})`, "uy");
const NEXT_WORD = new RegExp(`\\s*(?:${LETTER}+|\\S)`, "uy");
const MOST_PLACES = 200;
const MOST_PHRASES = 8;

export class Text {
  #box;
  #text = "";
  #places = new Map();

  constructor(box) {
    this.#box = box;
  }

  show(text) {
    this.#text = text;
    this.#places.clear();
    this.#box.replaceChildren(new window.Text(text));
    this.#box.classList.toggle("short", text.length < 300);
    this.#box.scrollTop = 0;
  }

  /** Whether the arrow keys are for scrolling it. */
  get takesArrows() {
    return document.activeElement === this.#box && this.#box.scrollHeight > this.#box.clientHeight;
  }

  /** Takes pairs of a value and its colour, and the value that is being edited. */
  highlight(values, current) {
    const ranges = Array.from({ length: COLOURS }, () => new Highlight());
    for (const [value, colour] of values) {
      for (const range of this.#ranges(value)) ranges[colour].add(range);
    }
    ranges.forEach((own, colour) => CSS.highlights.set(`colour-${colour}`, own));
    CSS.highlights.set("current", new Highlight(...this.#ranges(current)));
  }

  /** Scrolls to a value, unless one of its places is in view. */
  reveal(value) {
    const view = this.#box.getBoundingClientRect();
    const tops = this.#ranges(value).map((range) => range.getBoundingClientRect().top);
    if (tops.length && !tops.some((top) => view.top <= top && top < view.bottom - 24)) {
      this.#box.scrollTop += tops[0] - view.top - view.height / 3;
    }
  }

  /** The phrases of the text that start with what was typed, in any case. */
  phrases(typed) {
    const found = new Set();
    const starts = this.#matches(typed.trim(), "i").slice(0, MOST_PHRASES);
    for (const [start, typedEnd] of starts) {
      let end = this.#widened(start, typedEnd)[1];
      for (let words = 0; words < MOST_PHRASES / starts.length && end; words++) {
        found.add(this.#phrase(start, end));
        NEXT_WORD.lastIndex = end;
        end = NEXT_WORD.test(this.#text) && NEXT_WORD.lastIndex;
      }
    }
    return [...found].filter((phrase) => phrase !== typed).slice(0, MOST_PHRASES);
  }

  /** The selected words, whole, and where they are on the screen. Null if there are none. */
  selection() {
    const node = this.#box.firstChild;
    const range = getSelection().rangeCount ? getSelection().getRangeAt(0) : null;
    if (!range || range.collapsed || !range.intersectsNode(node)) return null;
    const start = range.startContainer === node ? range.startOffset : 0;
    const end = range.endContainer === node ? range.endOffset : this.#text.length;
    const value = this.#phrase(...this.#widened(start, end));
    return value ? { value, box: range.getBoundingClientRect() } : null;
  }

  #phrase(start, end) {
    return this.#text.slice(start, end).trim().replace(/\s+/g, " ");
  }

  #widened(start, end) {
    while (this.#isInsideAWord(start)) start--;
    while (this.#isInsideAWord(end)) end++;
    return [start, end];
  }

  #isInsideAWord(offset) {
    INSIDE_A_WORD.lastIndex = offset;
    return INSIDE_A_WORD.test(this.#text);
  }

  /** The places that start a word. A space matches any run of whitespace, as on the server. */
  #matches(value, flags = "") {
    if (!value) return [];
    const words = value.split(/\s+/).map((word) => word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"));
    const places = [];
    for (const found of this.#text.matchAll(new RegExp(words.join("\\s+"), `g${flags}`))) {
      if (!this.#isInsideAWord(found.index))
        places.push([found.index, found.index + found[0].length]);
      if (places.length === MOST_PLACES) break;
    }
    return places;
  }

  #ranges(value = "") {
    if (!this.#places.has(value)) {
      const whole = this.#matches(value.trim()).filter(([, end]) => !this.#isInsideAWord(end));
      const ranges = whole.map(([start, end]) => {
        const range = new Range();
        range.setStart(this.#box.firstChild, start);
        range.setEnd(this.#box.firstChild, end);
        return range;
      });
      this.#places.set(value, ranges);
    }
    return this.#places.get(value);
  }
}
