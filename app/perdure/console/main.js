// The console's frame and router. A page is `async ({name, query, signal}) => elements`, and its
// signal aborts when the operator leaves it. Start reading at pages/execution.js.

import { get, key } from "./lib/api.js";
import { fill, h, svg } from "./lib/dom.js";
import { poll } from "./lib/live.js";
import { audit } from "./pages/audit.js";
import { execution } from "./pages/execution.js";
import { executions } from "./pages/executions.js";
import { inbox } from "./pages/inbox.js";
import { playground } from "./pages/playground.js";
import { signIn } from "./pages/sign-in.js";
import { usage } from "./pages/usage.js";
import { workspace, workspaces } from "./pages/workspaces.js";
import { heading, problem } from "./parts/widgets.js";

const SECTIONS = [
  { title: "Inbox", page: inbox, icon: "M2 9l2-6h8l2 6v4H2zM2 9h3.5l1 2h3l1-2H14" },
  { title: "Executions", page: executions, one: execution, icon: "M2 3.5h7M5 8h7M8 12.5h6" },
  { title: "Workspaces", page: workspaces, one: workspace, icon: "M2 3h4l2 2h6v8H2z" },
  { title: "Playground", page: playground, icon: "M4 2.5l9 5.5-9 5.5z" },
  { title: "Usage", page: usage, icon: "M3 13V9M8 13V3M13 13V6" },
  { title: "Audit", page: audit, icon: "M3.5 2h9v12h-9zM6 5.5h4M6 8h4M6 10.5h2" },
].map((section) => ({ ...section, slug: section.title.toLowerCase() }));

const main = h("main");
const waiting = h("span.tally");
const toast = h("div.toast", { role: "status" });
const offline = h("div.offline", { role: "alert", hidden: true }, "Reconnecting to the server…");
const links = SECTIONS.map(({ title, slug, icon }) => {
  const picture = svg(
    "svg",
    { viewBox: "0 0 16 16", "aria-hidden": "true" },
    svg("path", { d: icon }),
  );
  return h("a", { href: `#/${slug}` }, picture, title, slug === "inbox" && waiting);
});
let [session, visit] = [];

function start() {
  session?.abort();
  visit?.abort();
  session = new AbortController();
  if (!key.get()) {
    fill(main);
    return fill(document.body, signIn(start)).querySelector("input").focus();
  }
  const side = h(
    "aside.side",
    h("span.brand", h("img", { src: "icon.svg", alt: "" }), "Perdure"),
    h("nav", { "aria-label": "Sections" }, links),
    h(
      "footer",
      h("a", { href: "../docs" }, "API"),
      h("button.link", { onclick: switchTheme }, "Theme"),
      h("button.link", { onclick: key.forget }, "Sign out"),
    ),
  );
  fill(document.body, h("div.frame", side, main), offline, toast);
  addEventListener("hashchange", navigate, { signal: session.signal });
  poll(5000, session.signal, tally);
  tally();
  navigate();
}

async function navigate() {
  visit?.abort();
  const { signal } = (visit = new AbortController());
  const [route, search] = location.hash.slice(2).split("?");
  const [slug, name] = route.split("/");
  const section = SECTIONS.find((section) => section.slug === slug) ?? SECTIONS[0];
  links.forEach((link, index) => (link.ariaCurrent = SECTIONS[index] === section ? "page" : null));
  document.title = `${section.title} · Perdure`;
  let content;
  try {
    const page = (name && section.one) || section.page;
    const query = Object.fromEntries(new URLSearchParams(search));
    content = await page({ name: name && decodeURIComponent(name), query, signal });
  } catch (error) {
    content = [heading(section.title), problem(error)];
  }
  if (signal.aborted) return;
  fill(main, content).querySelector("h1").focus();
}

async function tally() {
  const { items, next_cursor } = await get("inbox", { status: "pending", limit: 20 });
  fill(waiting, items.length > 0 && `${items.length}${next_cursor ? "+" : ""}`);
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  dataset.theme = (dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem("perdure.theme", dataset.theme === system ? "" : dataset.theme);
}

addEventListener("signedout", start);
addEventListener("connection", ({ detail: online }) => (offline.hidden = online));
addEventListener("announce", ({ detail: message }) => {
  fill(toast, h("p", message));
  tally();
});
addEventListener("unhandledrejection", (event) => {
  // Leaving a page aborts its requests, and a revoked key has led back to the sign-in.
  if (event.reason?.name === "AbortError" || event.reason?.status === 401) event.preventDefault();
  else fill(toast, h("p", event.reason?.message));
});
document.documentElement.dataset.theme = localStorage.getItem("perdure.theme") ?? "";
start();
