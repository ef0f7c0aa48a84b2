// Keeping a click from landing on a control that has only just come under the pointer.

const SETTLE_MS = 700;
/** Each steadied button, with where on the page it was last seen. */
const buttons = new Map();
const resizes = new ResizeObserver(review);

/** Makes a button ignore the pointer just after it appears or moves. The keyboard is not held up. */
export function steady(button) {
  const state = { place: null, timer: null };
  const onclick = (event) => {
    review();
    if (event.detail > 1 || (event.detail === 1 && button.ariaDisabled)) {
      event.preventDefault();
      event.stopImmediatePropagation();
    }
  };
  button.addEventListener("click", onclick, { capture: true });
  button.ariaDisabled = "true";
  buttons.set(button, state);
  resizes.observe(button);
  resizes.observe(document.querySelector("main"));
  return button;
}

function review() {
  for (const [button, state] of buttons) {
    if (!button.isConnected && state.place) {
      buttons.delete(button);
      resizes.unobserve(button);
    }
    const place = button.offsetParent && `${button.offsetLeft} ${offsetFromTop(button)}`;
    if (!place || place === state.place) continue;
    clearTimeout(state.timer);
    button.ariaDisabled = "true";
    state.place = place;
    state.timer = setTimeout(() => (button.ariaDisabled = null), SETTLE_MS);
  }
}

const offsetFromTop = (element) =>
  element ? element.offsetTop + offsetFromTop(element.offsetParent) : 0;
