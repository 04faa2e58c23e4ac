// Builds elements. Text only ever enters the page as text nodes, so it is never read as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export function button(className, onclick, ...children) {
  return element("button", { type: "button", className, onclick }, ...children);
}

/** Rounds down, so that only certainty shows as 100%. */
export function percent(share) {
  return share > 0 && share < 0.01 ? "<1%" : `${Math.floor(100 * share + 1e-9)}%`;
}

/** Tells whether a key press is a plain one, and no part of typing Chinese or Japanese. */
export function isPlain(event) {
  return !(event.ctrlKey || event.metaKey || event.altKey || event.isComposing);
}
