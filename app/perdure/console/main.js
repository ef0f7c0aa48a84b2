// The console's frame and router. A page is `async ({name, query, signal}) => elements`, and its
// signal aborts when the operator leaves it. Start reading at pages/execution.js.

import { get, pause } from "./lib/api.js";
import { fill, h, svg } from "./lib/dom.js";
import { ago } from "./lib/format.js";
import { visible } from "./lib/json.js";
import { coalesced, followInbox, onInboxChange } from "./lib/live.js";
import { may, session } from "./lib/session.js";
import { agent, agents } from "./pages/agents.js";
import { audit } from "./pages/audit.js";
import { execution } from "./pages/execution.js";
import { executions } from "./pages/executions.js";
import { inbox } from "./pages/inbox.js";
import { playground } from "./pages/playground.js";
import { session as conversation, sessions } from "./pages/sessions.js";
import { signIn } from "./pages/sign-in.js";
import { usage } from "./pages/usage.js";
import { workspace, workspaces } from "./pages/workspaces.js";
import { empty, heading, problem } from "./parts/widgets.js";

/** A section is offered to a key that has one scope of each list in `needs`. */
const SECTIONS = [
  { title: "Inbox", page: inbox, needs: [["read", "approve"]] },
  { title: "Executions", page: executions, one: execution, needs: [["read"]] },
  { title: "Sessions", page: sessions, one: conversation, needs: [["read"]] },
  { title: "Agents", page: agents, one: agent, needs: [["read"]] },
  { title: "Workspaces", page: workspaces, one: workspace, needs: [["read"]] },
  { title: "Playground", page: playground, needs: [["read"], ["run"]] },
  { title: "Usage", page: usage, needs: [["read"]] },
  { title: "Audit", page: audit, needs: [["admin"]] },
].map((section) => ({ ...section, slug: section.title.toLowerCase() }));
const ICONS = {
  inbox: "M2 9l2-6h8l2 6v4H2zM2 9h3.5l1 2h3l1-2H14",
  executions: "M2 3.5h7M5 8h7M8 12.5h6",
  sessions: "M2 3h12v8H7l-3 3v-3H2z",
  agents: "M3 5.5h10v8H3zM8 5.5v-3M6 9v1M10 9v1",
  workspaces: "M2 3h4l2 2h6v8H2z",
  playground: "M4 2.5l9 5.5-9 5.5z",
  usage: "M3 13V9M8 13V3M13 13V6",
  audit: "M3.5 2h9v12h-9zM6 5.5h4M6 8h4M6 10.5h2",
};
const RETRY_MS = 3000;

const main = h("main");
const toast = h("div.toast", { role: "status" });
const offline = h("div.offline", { role: "alert", hidden: true }, "Reconnecting to the server…");
const findLacking = ({ needs }) => needs.find((scopes) => !may(...scopes));
let [links, visit] = [new Map(), null];

/** `reason` says why the last key stopped working. */
async function start(reason) {
  visit?.abort();
  for (const element of [main, toast]) fill(element);
  main.inert = false;
  if (!session.key) {
    return fill(document.body, signIn(start, reason), offline).querySelector("input").focus();
  }
  const { signal } = session;
  fill(document.body, offline);
  try {
    session.caller = await get("keys/current");
  } catch (error) {
    return signal.aborted || session.end(error.message);
  }
  const offered = SECTIONS.filter((section) => !findLacking(section));
  links = new Map(offered.map((section) => [section, link(section)]));
  links.get(SECTIONS[0])?.append(tally(signal));
  fill(document.body, h("div.frame", sidebar(), main), offline, toast);
  addEventListener("hashchange", navigate, { signal });
  navigate();
}

function link({ title, slug }) {
  const frame = { viewBox: "0 0 16 16", "aria-hidden": "true" };
  return h("a", { href: `#/${slug}` }, svg("svg", frame, svg("path", { d: ICONS[slug] })), title);
}

function sidebar() {
  const { name, tenant, scopes, roles } = session.caller;
  const grants = [...scopes, ...roles.map((role) => `role ${role}`)].join(", ");
  return h(
    "aside.side",
    h("span.brand", h("img", { src: "icon.svg", alt: "" }), "Perdure"),
    h("nav", { "aria-label": "Sections" }, [...links.values()]),
    h(
      "div.who",
      { role: "group", "aria-label": "Signed in as" },
      h("strong", visible(name)),
      h("small", `${tenant} · ${grants}`),
    ),
    h(
      "footer",
      h("a.wide", { href: "../docs" }, "API"),
      h("button.link", { onclick: switchTheme }, "Theme"),
      h("button.link", { onclick: () => session.end() }, "Sign out"),
    ),
  );
}

function tally(signal) {
  const element = h("span.tally");
  const refresh = coalesced(async () => {
    const { total } = await get("inbox", { status: "pending", limit: 1 }, signal);
    fill(element, total > 0 && total.toLocaleString("en"));
  }, 500);
  onInboxChange(signal, refresh);
  followInbox(signal);
  return element;
}

async function navigate(change) {
  visit?.abort();
  const { signal } = (visit = new AbortController());
  const [route, search] = location.hash.slice(2).split("?");
  const [slug, name] = route.split("/");
  const section = SECTIONS.find((section) => section.slug === slug) ?? SECTIONS[0];
  markLinks(section, change && new URL(change.oldURL).hash);
  document.title = `${section.title} · Perdure`;
  const show = (content) => signal.aborted || fill(main, content).querySelector("h1").focus();

  if (findLacking(section)) {
    const hint = `It needs the scope ${findLacking(section).join(" or ")}.`;
    return show([heading(section.title), empty("This key cannot open this page", hint)]);
  }
  // What was on the last page must not be clicked while this one loads.
  main.inert = true;
  try {
    const page = (name && section.one) || section.page;
    const query = Object.fromEntries(new URLSearchParams(search));
    const content = await page({ name: name && decodeURIComponent(name), query, signal });
    main.inert &&= signal.aborted;
    show(content);
    if (!signal.aborted) main.dispatchEvent(new Event("shown", { bubbles: true }));
  } catch (error) {
    main.inert &&= signal.aborted;
    show([heading(section.title), problem(error)]);
    if (error.mayPass) pause(RETRY_MS).then(() => signal.aborted || navigate());
  }
}

/** The link to the inbox leads back to where the operator left it. */
function markLinks(current, left) {
  for (const [section, link] of links) link.ariaCurrent = section === current ? "page" : null;
  links.get(current)?.scrollIntoView({ block: "nearest", inline: "nearest" });
  const isInInbox = current === SECTIONS[0];
  if (isInInbox || left?.startsWith("#/inbox")) {
    links.get(SECTIONS[0])?.setAttribute("href", isInInbox ? "#/inbox" : left);
  }
}

function refreshTimes() {
  for (const time of document.querySelectorAll("time[data-relative]")) {
    time.textContent = ago(time.dateTime);
  }
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  dataset.theme = (dataset.theme || system) === "dark" ? "light" : "dark";
  localStorage.setItem("perdure.theme", dataset.theme === system ? "" : dataset.theme);
}

setInterval(refreshTimes, 30_000);
addEventListener("signedout", ({ detail: reason }) => start(reason));
addEventListener("connection", ({ detail: online }) => (offline.hidden = online));
addEventListener("announce", ({ detail: message }) => fill(toast, h("p", message)));
addEventListener("unhandledrejection", (event) => {
  // Leaving a page aborts its requests, and a revoked key has led back to the sign-in.
  if (event.reason?.name === "AbortError" || event.reason?.status === 401) event.preventDefault();
  else fill(toast, h("p", event.reason?.message));
});
document.documentElement.dataset.theme = localStorage.getItem("perdure.theme") ?? "";
start();
