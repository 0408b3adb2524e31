// The list of cases. The query, the filters and the open case are stored in the URL, as #q=…&status=…&group=…&case=….

const PAGE_SIZE = 100;
const ALL = "all";
const view = { query: "", status: ALL, group: "", openCase: "", matches: [], renderedCount: 0 };

function readUrl() {
  const params = new URLSearchParams(location.hash.slice(1));
  view.query = params.get("q") ?? "";
  view.status = params.get("status") ?? ALL;
  view.group = params.get("group") ?? "";
  getElement("group").value = view.group;
  view.openCase = params.get("case") ?? "";
  getElement("search").value = view.query;
}

function writeUrl() {
  const params = new URLSearchParams();
  if (view.query) params.set("q", view.query);
  if (view.status !== ALL) params.set("status", view.status);
  if (view.group) params.set("group", view.group);
  if (view.openCase) params.set("case", view.openCase);
  history.replaceState(null, "", `#${params}`);
}

// A system prompt and a list of tools are not searched, as they would match every case.
function buildSearchIndex(item) {
  const variants = [item.base, item.head].filter(Boolean);
  const samples = variants.flatMap((counts) => counts.samples ?? []);
  const turns = [...(item.requestTurns ?? []), ...variants.flatMap((counts) => counts.steps ?? [])];
  const caseTurns = turns.filter(({ role }) => !SHARED_ROLES.includes(role));
  const reasons = samples.map((sample) => sample.reason ?? sample.judgeReason);
  return {
    words: [item.id, item.outcome, ...Object.values(item.facts ?? {}), ...reasons].join("\n").toLowerCase(),
    textIndexes: [...samples, ...caseTurns].map(({ text }) => text),
  };
}

function filterCasesByWord(word, cases) {
  report.lowerCaseTexts ??= report.texts.map((text) => text.toLowerCase());
  const isInText = report.lowerCaseTexts.map((text) => text.includes(word));
  return cases.filter((item) => {
    item.searchIndex ??= buildSearchIndex(item);
    const { words, textIndexes } = item.searchIndex;
    return words.includes(word) || textIndexes.some((index) => isInText[index]);
  });
}

function findMatchingCases() {
  let cases = report.cases.filter((item) => view.status === ALL || item.status === view.status);
  if (view.group) cases = cases.filter((item) => item.group === view.group);
  const words = view.query.toLowerCase().split(/\s+/).filter(Boolean);
  for (const word of words) cases = filterCasesByWord(word, cases);
  return cases;
}

function renderCase(item, isOpen) {
  const row = renderCaseRow(item);
  const node = createElement("details", `case ${item.status}`, row);
  const appendDetail = () => {
    if (node.children.length === 1) node.append(renderCaseDetail(item));
  };
  node.open = isOpen;
  if (isOpen) appendDetail();
  row.addEventListener("click", () => {
    const willOpen = !node.open;
    appendDetail();
    if (willOpen) view.openCase = item.id;
    else if (view.openCase === item.id) view.openCase = "";
    writeUrl();
  });
  return node;
}

function showMore() {
  const next = view.matches.slice(view.renderedCount, view.renderedCount + PAGE_SIZE);
  const firstDecreased = report.cases.find((item) => ["regression", "drift"].includes(item.status));
  const openId = view.openCase || firstDecreased?.id;
  getElement("cases").append(...next.map((item) => renderCase(item, item.id === openId)));
  view.renderedCount += next.length;
  const total = formatCount(view.matches.length, "case");
  getElement("count").textContent = `${view.renderedCount.toLocaleString("en")} of ${total}`;
  getElement("more").hidden = view.renderedCount === view.matches.length;
}

function showCases() {
  view.matches = findMatchingCases();
  // A linked case that is not on the first page is put at its top.
  const linkedIndex = view.matches.findIndex((item) => item.id === view.openCase);
  if (linkedIndex >= PAGE_SIZE) view.matches.unshift(...view.matches.splice(linkedIndex, 1));
  view.renderedCount = 0;
  for (const button of getElement("filters").children) button.ariaPressed = button.value === view.status;
  getElement("cases").replaceChildren();
  showMore();
}

function applyUrl() {
  readUrl();
  showCases();
  if (view.openCase) getElement("cases").querySelector(".case[open]")?.scrollIntoView();
}

function addFilters() {
  const counts = new Map([[ALL, report.cases.length]]);
  for (const { status } of report.cases) counts.set(status, (counts.get(status) ?? 0) + 1);
  for (const [status, count] of counts) {
    const total = createElement("b", "", count.toLocaleString("en"));
    const button = createElement("button", status, `${status.replace("_", " ")} `, total);
    button.value = status;
    button.addEventListener("click", () => {
      view.status = status;
      writeUrl();
      showCases();
    });
    getElement("filters").append(button);
  }
}

function addGroupFilter() {
  const select = getElement("group");
  const counts = new Map();
  for (const { group } of report.cases) if (group) counts.set(group, (counts.get(group) ?? 0) + 1);
  for (const [group, count] of counts) select.append(new Option(`${group} (${count.toLocaleString("en")})`, group));
  select.hidden = counts.size === 0;
  select.addEventListener("change", () => {
    view.group = select.value;
    writeUrl();
    showCases();
  });
}

function switchTheme() {
  const root = document.documentElement.style;
  const isDark = root.colorScheme ? root.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.colorScheme = isDark ? "light" : "dark";
}

function addControls() {
  const columns = ["Status", "Case", ...report.variantNames, "What happened"];
  getElement("columns").append(...columns.map((name) => createElement("span", "", name)));
  getElement("list").classList.toggle("one-side", !report.cases.some((item) => item.base));
  addFilters();
  addGroupFilter();
  getElement("theme").addEventListener("click", switchTheme);
  getElement("search").addEventListener("input", () => {
    view.query = getElement("search").value;
    writeUrl();
    showCases();
  });
  getElement("more").addEventListener("click", () => {
    const firstNewIndex = view.renderedCount;
    showMore();
    getElement("cases").children[firstNewIndex].firstChild.focus();
  });
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === getElement("search")) return;
    event.preventDefault();
    getElement("search").focus();
  });
  window.addEventListener("hashchange", applyUrl);
}

showSummary();
addControls();
applyUrl();
