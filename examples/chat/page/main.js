/** Signing in, the list of chats, and showing one Conversation. */

import { Conversation, Perdure, PerdureError } from "/client/index.js";
import { build, byId, reportErrors, showError } from "./dom.js";
import { TurnView } from "./turn.js";

const TITLE_CHARS = 60;
const SESSIONS_PAGE = 30;
let perdure;
let closeChat;
let sessions = [];
let sessionsShown = SESSIONS_PAGE;

function post(path, body) {
  const headers = { "content-type": "application/json" };
  return fetch(path, { method: "POST", headers, body: JSON.stringify(body) });
}

/** Returns null if nobody is signed in. */
async function fetchGrant() {
  const response = await post("/token");
  if (response.status === 401) return null;
  if (!response.ok) throw new Error("Support cannot be reached. Try again.");
  return response.json();
}

async function start() {
  const first = await fetchGrant();
  byId("sign-in").hidden = first !== null;
  byId("app").hidden = first === null;
  if (!first) return byId("name").focus();
  const unused = [first];
  async function token() {
    const grant = unused.pop() ?? (await fetchGrant());
    if (grant?.user === first.user) return grant.token;
    location.replace("/"); // another tab has signed out, or in as somebody else
    throw new PerdureError("signed_out", "You have been signed out.");
  }
  perdure = new Perdure({ url: first.url, token });
  byId("user").textContent = first.user;
  onhashchange = reportErrors(openChat);
  await Promise.all([openChat(), loadSessions()]);
}

/** The session's name is in the address, so a reload comes back to it. */
const getSessionName = () => location.hash.slice(1);

async function openChat() {
  if (!getSessionName()) {
    history.replaceState(null, "", `#${crypto.getRandomValues(new Uint32Array(2)).join("-")}`);
  }
  closeChat?.();
  const session = getSessionName();
  const chat = new Conversation(perdure, { agent: "triage", session });
  const views = new Map();
  const unsubscribe = [
    chat.subscribe(() => showChat(chat, views)),
    chat.subscribe(keepTitled(chat, session)),
  ];
  closeChat = () => {
    for (const each of unsubscribe) each();
    chat.close();
  };
  bindControls(chat);
  byId("turns").replaceChildren();
  showChat(chat, views);
  showSessions();
  byId("message").focus();
  await chat.load();
}

function bindControls(chat) {
  const message = byId("message");
  byId("composer").onsubmit = reportErrors(async () => {
    const text = message.value.trim();
    if (!text) return;
    message.value = "";
    const sending = chat.send(text);
    byId("scroller").scrollTop = byId("scroller").scrollHeight;
    await sending.catch((error) => {
      message.value ||= text;
      throw error;
    });
    await loadSessions();
  });
  byId("stop").onclick = reportErrors(() => chat.stop());
  byId("earlier").onclick = reportErrors(() => chat.loadEarlier());
}

function showChat(chat, views) {
  const { turns, isLoaded, hasEarlier, isAnswering, isReconnecting, error } = chat.getSnapshot();
  const [scroller, list] = [byId("scroller"), byId("turns")];
  const wasAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  for (const [key, view] of views) {
    if (turns.some((turn) => turn.key === key)) continue;
    view.element.remove();
    views.delete(key);
  }
  let agentBefore = hasEarlier ? null : "triage";
  turns.forEach((turn, index) => {
    if (!views.has(turn.key)) {
      views.set(turn.key, new TurnView(chat));
      list.insertBefore(views.get(turn.key).element, list.children[index] ?? null);
    }
    views.get(turn.key).show(turn, agentBefore, index === turns.length - 1);
    agentBefore = turn.answeredBy ?? agentBefore;
  });
  byId("welcome").hidden = !isLoaded || turns.length > 0;
  byId("earlier").hidden = !hasEarlier;
  byId("stop").hidden = !isAnswering;
  byId("reconnecting").hidden = !isReconnecting;
  if (error) showError(error);
  if (wasAtEnd) scroller.scrollTop = scroller.scrollHeight;
}

/** Titles a chat from its first message as the guards passed it, and not as it was typed. */
function keepTitled(chat, session) {
  let written;
  return () => {
    const { turns, hasEarlier } = chat.getSnapshot();
    if (hasEarlier || !turns[0]?.isQuestionStored) return;
    const title = [...turns[0].question.replace(/[\s\p{C}]+/gu, " ")].slice(0, TITLE_CHARS).join("");
    written ??= sessions.find(({ name }) => name === session)?.title;
    if (!title.trim() || title === written) return;
    written = title;
    perdure.sessions.put(session, { title }).then(loadSessions).catch(showError);
  };
}

let listing = Promise.resolve();

/** One request at a time, so that an older list never replaces a newer one. */
function loadSessions() {
  async function load() {
    const page = await perdure.sessions.list({ order: "recent", limit: sessionsShown });
    sessions = page.items;
    byId("more-sessions").hidden = page.next_cursor === null;
    showSessions();
  }
  return (listing = listing.then(load, load));
}

function showSessions() {
  const current = sessions.find(({ name }) => name === getSessionName());
  byId("title").textContent = current?.title ?? "New chat";
  const links = sessions.map((session) => {
    const properties = { href: `#${session.name}`, ariaCurrent: String(session === current) };
    return build("a", properties, session.title ?? "Untitled chat");
  });
  byId("sessions").replaceChildren(...links);
}

byId("sign-in").onsubmit = reportErrors(async () => {
  await post("/sign-in", byId("name").value);
  await start();
});
byId("sign-out").onclick = reportErrors(async () => {
  await post("/sign-out");
  location.replace("/");
});
byId("more-sessions").onclick = reportErrors(() => {
  sessionsShown = Math.min(sessionsShown + SESSIONS_PAGE, 1000);
  return loadSessions();
});
byId("message").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("composer").requestSubmit();
};
for (const suggestion of byId("welcome").querySelectorAll("button")) {
  suggestion.onclick = () => {
    byId("message").value = suggestion.textContent;
    byId("composer").requestSubmit();
  };
}
reportErrors(start)();
