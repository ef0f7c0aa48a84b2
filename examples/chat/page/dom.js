/** Building elements. Strings become text nodes, so nothing that anyone writes is read as HTML. */

export const byId = (id) => document.getElementById(id);

export function build(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(Boolean));
  return element;
}

/** Wraps a handler, so that its failure is shown to the user. */
export function reportErrors(handle) {
  return async (event) => {
    event?.preventDefault();
    byId("problem").hidden = true;
    try {
      await handle(event);
    } catch (error) {
      showError(error);
    }
  };
}

export function showError(error) {
  const isAway = error.code === "unreachable";
  byId("problem").textContent = isAway ? "Support cannot be reached. Try again." : error.message;
  byId("problem").hidden = false;
}

export function buildButton(label, className, handle) {
  return build("button", { type: "button", className, onclick: reportErrors(handle) }, label);
}
