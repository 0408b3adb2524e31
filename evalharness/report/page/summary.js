// The run summary: verdict, metrics, causes, datasets and changes to the tests.

const MAX_EXPANDED_CAUSES = 3;
const MAX_EXPANDED_CHANGES = 10;

function showVerdict() {
  getElement("verdict").className = report.verdict;
  getElement("title").textContent = report.title;
  getElement("badge").textContent = report.verdict;
  getElement("headline").append(...renderSentence(report.headline));
  getElement("notes").append(...report.notes.map((note) => createElement("li", "", renderSentence(note))));
  getElement("next").append(...renderSentence(report.next));
  getElement("limits").textContent = `${report.limits ?? ""} A case's bar shows the 95% interval of its pass rate.`;
  getElement("run").append(...renderSentence(report.run));
  document.title = getElement("headline").textContent;
}

function renderMetricTile({ name, base, head, change }) {
  const values = [
    createElement("span", "muted", `${base} → `),
    createElement("b", "", head),
    change && createElement("small", "", change),
  ];
  return createElement("div", "card tile", createElement("h3", "", name), createElement("p", "", values));
}

function showCauses() {
  const cards = report.causes.map((cause) => {
    const className = cause.isAttributed ? "card padded culprit" : "card padded";
    return createElement("section", className, renderCause(cause, "h2"));
  });
  const rest = cards.slice(MAX_EXPANDED_CAUSES);
  getElement("causes").append(...cards.slice(0, MAX_EXPANDED_CAUSES));
  if (rest.length) getElement("causes").append(renderCollapsed(formatCount(rest.length, "more cause"), rest));
}

function renderAccuracyBar({ variant, value, label }) {
  const bar = createElement("span", "bar", applyStyle(createElement("i"), { width: formatPercent(value) }));
  const className = variant === report.variantNames[0] ? "accuracy before" : "accuracy";
  return createElement("div", className, createElement("span", "", variant), bar, createElement("b", "", label));
}

function renderScoreTable({ headers, rows, name_column_count: nameColumnCount }) {
  const tableRows = rows.map((row) => {
    const cells = row.map((text, column) => {
      if (column < nameColumnCount) return createElement("td", "", createElement("code", "", text));
      return createElement("td", text.endsWith("(decreased)") ? "fell" : "", text);
    });
    return createElement("tr", "", cells);
  });
  const title = nameColumnCount > 1 ? "Most common confusions" : `By ${headers[0].toLowerCase()}`;
  return renderSection(title, renderTable(headers, tableRows, "numbers"));
}

// Each cell is shaded by its fraction of the expected label's rows.
function renderConfusionMatrix({ expected, predicted, rows }) {
  const tableRows = rows.map((counts, row) => {
    const total = counts.reduce((sum, count) => sum + count);
    const cells = counts.map((count, column) => {
      const cell = createElement("td", row === column ? "good" : "bad", count ? String(count) : "");
      return applyStyle(cell, { "--share": count ? formatPercent(0.08 + (0.4 * count) / total) : "0%" });
    });
    return createElement("tr", "", createElement("th", "", createElement("code", "", expected[row])), cells);
  });
  const title = `${report.variantNames[1]}: expected (down) against predicted (across)`;
  return renderSection(title, renderTable(["", ...predicted], tableRows, "confusions"));
}

function renderDatasetCard(dataset) {
  const matrix = dataset.matrix && renderConfusionMatrix(dataset.matrix);
  return createElement(
    "section",
    `card padded dataset ${dataset.status}`,
    createElement("h2", "", createElement("code", "", dataset.name), createElement("span", "badge", dataset.status)),
    createElement("p", "muted", renderSentence(dataset.line)),
    dataset.accuracy.map(renderAccuracyBar),
    createElement("div", "sides", dataset.tables.map(renderScoreTable), matrix),
  );
}

function renderChangeRow({ subject, what: description, before, after, owner, effect }) {
  const renderCode = (text) => text && createElement("code", "", text);
  const cells = [renderCode(subject), description, renderCode(before), renderCode(after), owner, effect];
  return createElement("tr", "", cells.map((cell) => createElement("td", "", cell)));
}

// The table is built only when it is opened, as a change can edit thousands of cases.
function showChanges() {
  if (!report.changes.length) return;
  const details = renderCollapsed(`${formatCount(report.changes.length, "change")} to the tests`);
  const appendTable = () => {
    const headers = ["Case or setting", "Change", "Before", "After", "Owner", "Effect"];
    details.append(renderTable(headers, report.changes.map(renderChangeRow)));
  };
  details.classList.add("card", "padded");
  details.open = report.changes.length <= MAX_EXPANDED_CHANGES;
  if (details.open) appendTable();
  else details.addEventListener("toggle", appendTable, { once: true });
  getElement("changes").append(details);
}

function showSummary() {
  showVerdict();
  getElement("figures").append(...report.metrics.map(renderMetricTile));
  showCauses();
  getElement("datasets").append(...report.datasets.map(renderDatasetCard));
  showChanges();
}
