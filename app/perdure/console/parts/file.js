// A workspace's file as its extracted text, whatever its format, some lines at a time.

import { get, request } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { visible } from "../lib/json.js";
import { code, disclosure, form } from "./widgets.js";

const PAGE = 200;
const LINES_BEFORE = 20;
const SOURCE_CHARS = 200_000;

/** `root` is the workspace's route. With a `hit`, it opens at that line and marks it. */
export async function fileView(root, file, hit, signal) {
  const route = (kind) => `${root}/${kind}/${file.split("/").map(encodeURIComponent).join("/")}`;
  const [text, position] = [h("div.code.lines", { tabindex: 0 }), h("small")];
  const turner = (words, step) => h("button", { value: step }, words);
  const [earlier, later] = [turner("Earlier lines", -PAGE), turner("Later lines", PAGE)];
  let first;

  async function show(from) {
    const page = await get(route("text"), { line: Math.max(from, 1), limit: PAGE }, signal);
    const { lines, total_lines: total } = page;
    first = page.line;
    const row = (line, index) =>
      h(first + index === hit ? "mark" : "div", { "data-line": first + index }, visible(line));
    fill(text, lines.map(row)).hidden = !lines.length;
    text.scrollTop = 0;
    const last = first + lines.length - 1;
    const numbers = [first, last, total].map((number) => number.toLocaleString("en"));
    fill(position, total > lines.length && `Lines ${numbers[0]} to ${numbers[1]} of ${numbers[2]}`);
    [earlier.hidden, later.hidden] = [first === 1, last >= total];
    return page;
  }
  async function download() {
    const content = await request(route("files"), { signal }, (response) => response.arrayBuffer());
    const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
    h("a", { href, download: file.split("/").at(-1) }).click();
    URL.revokeObjectURL(href);
  }

  let extraction;
  try {
    ({ extraction } = await show((hit ?? 1) - LINES_BEFORE));
  } catch (error) {
    if (error.code !== "not_exported") throw error;
    return [
      h("p.muted", visible(error.message)),
      form(download, h("div.row", h("button", "Download"))),
    ];
  }
  const reveal = new ResizeObserver(() => {
    text.scrollTop = (text.querySelector("mark")?.offsetTop ?? 0) - text.clientHeight / 3;
    reveal.disconnect();
  });
  reveal.observe(text);
  const submit = (button) => (button?.value ? show(first + Number(button.value)) : download());
  return [
    extraction.status === "partial" &&
      h("p.muted", `Only part of its text was read. ${extraction.reason}`),
    text,
    form(submit, h("div.row", h("button", "Download"), earlier, later, position)),
    disclosure("Its source", () => request(route("files"), { signal }, readSource)),
  ];
}

/** The beginning of a file as it is stored, such as HTML with its tags. */
async function readSource(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  for (let chunk; text.length <= SOURCE_CHARS && !(chunk = await reader.read()).done;)
    text += chunk.value;
  await reader.cancel();
  if (/[\0\ufffd]/.test(text.slice(0, 1000)))
    return h("p.muted", "Its source is not UTF-8, so download it.");
  return [
    code(text.slice(0, SOURCE_CHARS)),
    text.length > SOURCE_CHARS && h("small", "Only its beginning is shown."),
  ];
}
