// One case: its row in the list, and its expanded detail.

const MAX_EXPANDED_TURN_LENGTH = 600; // a longer system prompt or tool list starts collapsed
const SHARED_ROLES = ["system", "tools"];

function renderPassRate(name, counts, className) {
  const label = createElement("span", "side-name", name);
  if (!counts?.rate) return createElement("span", "rate muted", label, counts?.label ?? "not run");
  const [rate, low, high] = counts.rate;
  const interval = applyStyle(createElement("i"), { left: formatPercent(low), width: formatPercent(high - low) });
  const dot = applyStyle(createElement("b"), { left: formatPercent(rate) });
  return createElement("span", `rate ${className}`, label, counts.label, createElement("span", "track", interval, dot));
}

// The id of a dataset row is often a hash, so its last user message is displayed too.
function getRowMessage(item) {
  const last = item.requestTurns?.findLast(({ role }) => role === "user");
  return item.isRow && last && report.texts[last.text].slice(0, 200);
}

function renderCaseRow(item) {
  const message = createElement("span", "message", getRowMessage(item));
  const labels = [
    item.group && createElement("span", "label group", item.group),
    item.contractEdit && createElement("span", "label contract-edit", item.contractEdit),
  ];
  return createElement(
    "summary",
    "row",
    createElement("span", "status", item.status.replace("_", " ")),
    createElement("span", "", createElement("span", "id", item.id), message, labels),
    renderPassRate(report.variantNames[0], item.base, "before"),
    renderPassRate(report.variantNames[1], item.head, ""),
    createElement("span", "what", isolateRightToLeft(item.outcome)),
  );
}

function renderFacts(item) {
  const pairs = Object.entries(item.facts ?? {}).flatMap(([name, fact]) => [
    createElement("dt", "", name),
    createElement("dd", "", isolateRightToLeft(fact)),
  ]);
  return createElement("dl", "", pairs);
}

function renderTurn({ role, text: textIndex }) {
  const text = report.texts[textIndex];
  const startsCollapsed = SHARED_ROLES.includes(role) && text.length > MAX_EXPANDED_TURN_LENGTH;
  const opening = `${text.slice(0, 60)}… (${formatCount(text.length, "character")})`;
  const body = startsCollapsed ? renderCollapsed(opening, renderCodeBlock(text)) : renderCodeBlock(text);
  return createElement("div", `turn ${role.replace(" ", "-")}`, createElement("span", "role", role), body);
}

// The first step mostly repeats the request, so only the roles of those turns are listed.
function renderSteps(name, counts, requestTurns) {
  if (!counts?.steps) return null;
  const isInRequest = (turn) => requestTurns.some(({ role, text }) => role === turn.role && text === turn.text);
  const repeated = counts.steps.filter((turn) => turn.step === 1 && isInRequest(turn));
  const parts = [];
  let step = 0;
  for (const turn of counts.steps) {
    if (turn.step > step) {
      const roles = turn.step === 1 ? [...new Set(repeated.map(({ role }) => role))].join(", ") : "";
      parts.push(createElement("p", "caption", `Step ${turn.step}`, roles && ` (${roles} as above)`));
    }
    step = turn.step;
    if (!repeated.includes(turn)) parts.push(renderTurn(turn));
  }
  return renderSection(`${name}: one attempt, step by step`, createElement("div", "steps", parts));
}

// Each row has a turn of base's passing attempt and its counterpart in head's failing attempt.
function renderAlignedSteps({ alignedSteps, base, head }) {
  const [before, after] = report.variantNames;
  const titles = [`− ${before}: a passing attempt`, `+ ${after}: a failing attempt`];
  const header = createElement("div", "step-pair", titles.map((title) => createElement("p", "caption", title)));
  const rows = alignedSteps.map(([baseIndex, headIndex]) => {
    const turns = [base.steps[baseIndex], head.steps[headIndex]];
    const isSame = turns[0]?.role === turns[1]?.role && turns[0]?.text === turns[1]?.text;
    const cells = turns.map((turn) => (turn ? renderTurn(turn) : createElement("p", "caption", "(no such step)")));
    return createElement("div", isSame ? "step-pair" : "step-pair differs", cells);
  });
  return renderSection("Step by step", header, rows);
}

function renderOutput({ text, count, reason, judgeReason }) {
  const outcome = reason ? "failed" : "passed";
  const explanation = reason ?? judgeReason;
  const caption = `${count} × ${outcome}${explanation ? `: ${explanation}` : ""}`;
  const tone = reason ? "bad" : "good";
  const body = renderCodeBlock(report.texts[text] || "(no text)");
  return [createElement("p", `caption ${tone}`, isolateRightToLeft(caption)), body];
}

function renderOutputs(name, counts) {
  if (!counts?.samples && !counts?.error) return null;
  return renderSection(
    [`${name}: outputs`, counts.usage && createElement("small", "", `${counts.usage} each`)],
    (counts.samples ?? []).flatMap(renderOutput),
    counts.omitted && createElement("p", "caption", counts.omitted),
    counts.error && createElement("p", "caption invalid", `invalid: ${counts.error}`),
  );
}

function renderOutputDiff({ diff: { edits, note }, base }) {
  const isFromBase = base?.samples?.some((sample) => !sample.reason);
  const labels = isFromBase ? ["− base", "+ head"] : ["passed", "failed"];
  const boxes = edits.map((edit) => {
    const passed = renderDiffLine(edit.segments, "removed", labels[0], "good");
    const failed = renderDiffLine(edit.segments, "added", labels[1], "bad");
    return renderDiffBox(edit, passed, failed);
  });
  const body = createElement("div", "answer-diff", boxes, note && createElement("p", "caption", renderSentence(note)));
  return renderSection("How a failing output differs", body);
}

function renderDailyBar([passed, valid, date]) {
  const isOutage = valid === 0;
  const fill = !isOutage && applyStyle(createElement("i"), { height: formatPercent(passed / valid) });
  const column = createElement("span", "column", fill);
  const bar = createElement("span", isOutage ? "night outage" : "night", column, date?.slice(5));
  bar.title = `${date ?? "undated"}: ${isOutage ? "outage, nothing was measured" : `${passed}/${valid}`}`;
  return bar;
}

function renderDailyChart(dailyCounts) {
  const bars = dailyCounts.map(renderDailyBar);
  const chart = createElement("div", "nights", bars);
  chart.role = "img";
  chart.ariaLabel = bars.map((bar) => bar.title).join(", ");
  const hasOutage = dailyCounts.some(([, valid]) => valid === 0);
  const legend = hasOutage && createElement("p", "caption", "A hatched bar is an outage: nothing was measured.");
  return renderSection(`Pass rate over the last ${formatCount(dailyCounts.length, "nightly run")}`, chart, legend);
}

function renderCaseDetail(item) {
  const [before, after] = report.variantNames;
  const expected = item.expected && renderTurn({ role: "expected", text: item.expected });
  const requestTurns = item.requestTurns ?? [];
  const request = createElement("div", "asked", requestTurns.map(renderTurn), expected);
  const steps = [renderSteps(before, item.base, requestTurns), renderSteps(after, item.head, requestTurns)];
  return createElement(
    "div",
    "detail",
    renderFacts(item),
    item.diff && renderOutputDiff(item),
    createElement("div", "sides", renderOutputs(before, item.base), renderOutputs(after, item.head)),
    (requestTurns.length > 0 || expected) && renderSection("Request", request),
    item.alignedSteps ? renderAlignedSteps(item) : createElement("div", "sides", steps),
    item.cause && createElement("section", "", renderCause(item.cause, "h3")),
    item.dailyCounts && renderDailyChart(item.dailyCounts),
    item.command && renderSection("To reproduce", renderCodeBlock(item.command)),
  );
}
