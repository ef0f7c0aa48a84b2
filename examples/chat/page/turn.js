/** One turn on the page: its question, its answer, and what the user can do with them. */

import { build, buildButton, reportErrors } from "./dom.js";

const AGENTS = { triage: "Assistant", billing: "Billing" };
const ENDINGS = { cancelled: "Stopped.", failed: "Something went wrong, so there is no answer." };

export class TurnView {
  element = build("article", { className: "turn" });
  #chat;
  #parts = new Map();
  #editor = null;
  #showAgain;

  constructor(chat) {
    this.#chat = chat;
  }

  show(turn, agentBefore, isLast) {
    this.#showAgain = () => this.show(turn, agentBefore, isLast);
    const { question, status, answer, sources, pending, score } = turn;
    const agent = turn.answeredBy ?? agentBefore ?? "triage";
    const name = AGENTS[agent] ?? agent;
    const isHandoff = agentBefore !== null && agent !== agentBefore;
    this.#showPart("question", [question, status === "sending", this.#editor], () => [
      this.#editor ?? this.#buildQuestion(turn),
    ]);
    this.#showPart("handoff", [isHandoff, name], () => [isHandoff && `Handed over to ${name}`]);
    this.#showPart("author", [name], () => [build("span", { className: agent }, name[0]), name]);
    this.#showPart("answer", [answer], () => [answer]);
    this.#showPart("state", [status, pending.length], () => [describeState(turn)]);
    this.#showPart("pending", [pending], () => pending.map((item) => this.#buildItem(item)));
    this.#showPart("sources", [sources], () => sources.map(buildSource));
    this.#showPart("tools", [status, score, isLast, question], () => this.#buildTools(turn, isLast));
  }

  /** Builds a part anew only if its inputs changed, so that the others keep focus and selection. */
  #showPart(className, inputs, buildChildren) {
    const part = this.#parts.get(className);
    if (part && inputs.every((input, index) => input === part.inputs[index])) return;
    const element = part?.element ?? this.element.appendChild(build("div", { className }));
    element.replaceChildren(...buildChildren().filter(Boolean));
    this.#parts.set(className, { element, inputs });
  }

  #buildQuestion(turn) {
    const text = turn.question ?? "This message has not been checked yet.";
    return build(
      "div",
      { className: "asked" },
      turn.id && buildButton("Edit", "quiet", () => this.#openEditor(turn)),
      build("p", { className: turn.question === null ? "bubble unchecked" : "bubble" }, text),
    );
  }

  #openEditor({ key, question }) {
    const field = build("textarea", { value: question ?? "", required: true, ariaLabel: "New text" });
    const save = build("button", { className: "primary" }, "Save");
    const close = () => {
      this.#editor = null;
      this.#showAgain();
    };
    const onsubmit = reportErrors(() => whileDisabled(save, this.#chat.edit(key, field.value)));
    const buttons = build("div", { className: "buttons" }, buildButton("Cancel", "", close), save);
    this.#editor = build("form", { className: "card", onsubmit }, field, buttons);
    this.#showAgain();
    field.focus();
  }

  #buildItem(item) {
    const chat = this.#chat;
    if (item.kind === "approval") {
      const facts = Object.entries(item.arguments ?? {}).flatMap(([name, value]) => [
        build("dt", {}, name),
        build("dd", {}, typeof value === "string" ? value : JSON.stringify(value)),
      ]);
      const deny = buildButton("Decline", "", () => chat.deny(item.id, "The customer declined."));
      const approve = buildButton("Confirm", "primary", () => chat.approve(item.id));
      return build(
        "section",
        { className: "card", ariaLabel: "Confirmation" },
        build("h3", {}, `Please confirm: ${item.action.replaceAll("_", " ")}`),
        build("dl", {}, facts),
        build("div", { className: "buttons" }, deny, approve),
      );
    }
    const field = build("input", { required: true, ariaLabel: "Your answer" });
    return build(
      "form",
      { className: "card", onsubmit: reportErrors(() => chat.answer(item.id, field.value)) },
      build("h3", {}, item.prompt),
      field,
      build("div", { className: "buttons" }, build("button", { className: "primary" }, "Answer")),
    );
  }

  #buildTools({ key, status, score, question }, isLast) {
    if (status !== "completed" && !ENDINGS[status]) return [];
    const buildThumb = (ariaLabel, direction, value) => {
      const thumb = buildButton("", `quiet thumb ${direction}`, () =>
        this.#chat.rate(key, score === value ? 0 : value),
      );
      return Object.assign(thumb, { ariaLabel, ariaPressed: String(score === value) });
    };
    const regenerate = ({ target }) => whileDisabled(target, this.#chat.regenerate(key));
    return [
      status === "completed" && buildThumb("Good answer", "up", 1),
      status === "completed" && buildThumb("Bad answer", "down", -1),
      isLast && question !== null && buildButton("Regenerate", "quiet", regenerate),
    ];
  }
}

function describeState({ status, pending }) {
  if (status === "completed" || pending.length) return null;
  if (status === "waiting") return "This is waiting for our team.";
  return ENDINGS[status] ?? build("span", { className: "typing", role: "img", ariaLabel: "Writing" });
}

function buildSource({ id, path, line, quote }) {
  const summary = build("summary", {}, `${path ?? id}, line ${line}`);
  return build("details", {}, summary, build("blockquote", {}, quote));
}

function whileDisabled(button, request) {
  button.disabled = true;
  return request.finally(() => (button.disabled = false));
}
