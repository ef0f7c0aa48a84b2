// The only place that makes elements. A string child is always a text node, never markup.

const SVG = "http://www.w3.org/2000/svg";

/** `h("a.button", {href}, "Open")`. The attributes may be left out; `onclick` and such listen. */
export const h = (selector, ...rest) => build((tag) => document.createElement(tag), selector, rest);

export const svg = (selector, ...rest) =>
  build((tag) => document.createElementNS(SVG, tag), selector, rest);

/** Replaces an element's children. Lists are flattened, and what is empty or false is skipped. */
export function fill(element, ...children) {
  const shown = children.flat(Infinity).filter((child) => child || child === 0);
  element.replaceChildren(...shown.map((child) => (child instanceof Node ? child : `${child}`)));
  return element;
}

/** Makes `elements` the children without moving those that stay, so focus and typing survive. */
export function arrange(parent, elements) {
  const wanted = new Set(elements);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const element of elements) {
    if (element === next) next = next.nextElementSibling;
    else parent.insertBefore(element, next);
  }
}

/**
 * As `fill`, but it changes the nodes that are there, so that scrolling and selection survive.
 * The children must have no listeners.
 */
export function refill(element, ...children) {
  copyChildren(element, fill(document.createElement("div"), children));
  return element;
}

function copyChildren(target, source) {
  const [had, wanted] = [[...target.childNodes], [...source.childNodes]];
  for (const node of had.slice(wanted.length)) node.remove();
  for (const [index, node] of wanted.entries()) {
    const old = had[index];
    if (!old) target.append(node);
    else if (old instanceof Text && node instanceof Text) {
      if (node.data.startsWith(old.data)) old.appendData(node.data.slice(old.length));
      else old.data = node.data;
    } else if (old.cloneNode().isEqualNode(node.cloneNode())) copyChildren(old, node);
    else old.replaceWith(node);
  }
}

/** Gives `paint(state, render)`, which leaves the element alone while its state stays the same. */
export function painter(element, draw = fill) {
  let painted;
  return (state, render) => {
    const now = JSON.stringify(state);
    if (now !== painted) draw(element, render());
    painted = now;
  };
}

function build(create, selector, rest) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return fill(element, rest);
}
