"use strict";
// DOM helpers. Report data is always inserted as text nodes, never as markup.

const getElement = (id) => document.getElementById(id);
const report = JSON.parse(getElement("data").textContent);
const RIGHT_TO_LEFT = /[\u0590-\u08ff]/;

// Missing or empty children are skipped, so a caller can write `fact && createElement(...)`.
function createElement(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  for (const child of children.flat()) {
    if (child) node.append(child);
  }
  return node;
}

function applyStyle(node, style) {
  for (const [name, value] of Object.entries(style)) node.style.setProperty(name, value);
  return node;
}

function formatPercent(ratio) {
  return `${ratio * 100}%`;
}

function formatCount(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

// Quoted Arabic or Hebrew keeps its own direction, or a Latin word in it would swap its halves.
function isolateRightToLeft(text) {
  if (!text || !RIGHT_TO_LEFT.test(text)) return text;
  return text.split(/(?<=")([^"\n]+)(?=")/).map((part, index) => {
    const isQuoted = index % 2 === 1;
    return isQuoted && RIGHT_TO_LEFT.test(part) ? createElement("bdi", "", part) : part;
  });
}

// Render text between backticks as code.
function renderSentence(text) {
  return text.split("`").flatMap((part, index) => {
    const isCode = index % 2 === 1;
    return isCode ? createElement("code", "", part) : isolateRightToLeft(part);
  });
}

function renderCodeBlock(text) {
  return createElement("pre", "", isolateRightToLeft(text));
}

function renderSection(title, ...body) {
  return createElement("section", "", createElement("h3", "", title), ...body);
}

function renderCollapsed(summary, ...body) {
  return createElement("details", "fold", createElement("summary", "", summary), ...body);
}

function renderTable(headers, rows, className = "") {
  const headerCells = headers.map((name) => createElement("th", "", name));
  const head = createElement("thead", "", createElement("tr", "", headerCells));
  const node = createElement("table", className, head, createElement("tbody", "", rows));
  return createElement("div", "scroll", node);
}

// Render one half of a diff: the common segments, and those with `changedTag` highlighted.
function renderDiffLine(segments, changedTag, label, className) {
  const visible = segments.filter(([tag]) => tag === "same" || tag === changedTag);
  const marked = visible.map(([tag, text]) => (tag === "same" ? text : createElement("mark", "", text)));
  if (!marked.length) return null;
  const sign = createElement("span", "sign", label);
  return createElement("div", `diff-line ${className}`, sign, createElement("pre", "", marked));
}

function renderDiffBox(edit, ...lines) {
  const name = [
    edit.location && createElement("b", "", edit.location),
    edit.part && createElement("span", "", edit.part),
  ];
  return createElement(
    "div",
    "diff",
    name.some(Boolean) && createElement("div", "diff-name", name),
    ...lines,
    edit.note && createElement("p", "diff-note", renderSentence(edit.note)),
  );
}

function renderRequestEdit(edit) {
  const before = renderDiffLine(edit.segments, "removed", "−", "bad");
  const after = renderDiffLine(edit.segments, "added", "+", "good");
  return renderDiffBox(edit, before, after);
}

function renderCause(cause, heading) {
  const others = `${formatCount(cause.otherEdits.length, "other edit")} to the request`;
  return [
    createElement(heading, "", renderSentence(cause.title)),
    ...cause.edits.map(renderRequestEdit),
    cause.note && createElement("p", "muted", renderSentence(cause.note)),
    cause.otherEdits.length > 0 && renderCollapsed(others, cause.otherEdits.map(renderRequestEdit)),
  ];
}
