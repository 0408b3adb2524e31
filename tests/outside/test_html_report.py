"""The HTML report, driven in Chromium."""

import json
import os
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest

from tests.integration.check.test_agents import build_agent, respond_carefully
from tests.outside.browser import open_page
from tests.support.baselines import build_unstable_week, run_nightly_schedule
from tests.support.judge import Models, commit_judged_suite
from tests.support.repo import build_cases
from tests.support.server import build_error
from tests.support.tickets import ROWS, TICKETS, build_numbered_rows, build_router

pytestmark = pytest.mark.outside
MARKUP = "</script><img src=x onerror=\"document.title='taken'\"><!-- <b>$script</b>"


@contextmanager
def open_report(repo, *command, fragment="", **options):
    if command:
        repo.run_cli(*command, "--html", "report.html")
    with open_page((repo.path / "report.html").as_uri() + fragment, **options) as page:
        yield page
        assert page.errors == []


def read_texts(page, selector):
    return page.locator(selector).all_inner_texts()


def test_markup_stays_text_and_the_keyboard_reaches_everything(repo, endpoint):
    broken = build_cases(MARKUP)[0] | {"grader": "contains", "expect": {"say": "hi"}, "why": MARKUP, "owner": MARKUP}
    repo.commit_suite(endpoint.url, [broken, *build_cases("fine", "gone")])
    endpoint.respond = lambda request: (
        json.dumps({"say": MARKUP if "bad" in request.system else "hi"}) if request.prompt == MARKUP else "ok"
    )
    for _ in range(4):
        repo.run_cli("nightly")
    repo.write("prompt.txt", f"bad {MARKUP}")
    repo.write("evals/cases.jsonl", [broken, *build_cases("fine")])
    assert repo.run_cli("check", "--html", "report.html").code == 1
    url = (repo.path / "report.html").as_uri()
    with open_page(url, color_scheme="dark") as page:
        assert page.locator(".id").first.inner_text() == MARKUP
        assert page.locator(".answer-diff .bad pre").inner_text() == json.dumps(MARKUP)
        assert (page.locator("img").count(), page.locator(".night").count()) == (0, 1)
        assert "removed" in page.locator("#changes").inner_text()
        if directory := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(directory, "report-dark.png"))

        dark = page.evaluate("getComputedStyle(document.body).backgroundColor")
        for key in ("Tab", "Enter"):
            page.keyboard.press(key)
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(246, 247, 249)" != dark
        for key in ("Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        assert page.locator(".status").all_inner_texts() == ["regression"]
        for key in ("Shift+Tab", "Enter", "/", "f", "i", "n", "e", "Tab", "Enter"):
            page.keyboard.press(key)
        assert (
            page.locator(".id").all_inner_texts() == ["fine"]
            and "3 \u00d7 passed" in page.locator(".detail").inner_text()
        )
        assert (page.requested_urls, page.errors) == ([url], [])


def test_five_thousand_cases_are_paginated_and_all_searchable(repo, endpoint):
    repo.commit_suite(endpoint.url, [f"c{n}" for n in range(5000)])
    repo.run_cli("run", "--html", "report.html")
    with open_page((repo.path / "report.html").as_uri()) as page:
        page.click("#more")
        assert page.locator(".case").count() == 200
        page.fill("#search", "c4999")
        assert page.locator(".id").all_inner_texts() == ["c4999"]
        page.goto(page.url.partition("#")[0] + "#case=c4321")
        page.wait_for_selector(".case[open]")
        assert read_texts(page, ".case[open] .id") == ["c4321"]


def test_search_filter_and_the_open_case_are_stored_in_the_url(repo, endpoint):
    cases = build_cases("refund_total", "refund_date", "greeting")
    cases[2] |= {"tags": ["politeness"], "prompt": "Say hello"}
    repo.commit_suite(endpoint.url, cases)
    endpoint.respond = lambda request: "wrong" if request.prompt == "refund_date" else "ok"
    searches = {
        "politeness": ["greeting"],
        "refund_total ": ["refund_total"],
        "HELLO greet": ["greeting"],
        "good": [],  # the system prompt, which every case has
        "wrong refund": ["refund_date"],
    }
    with open_report(repo, "run") as page:
        for query, expected_ids in searches.items():
            page.fill("#search", query)
            assert read_texts(page, ".id") == expected_ids
        page.click("#filters .failing")
        page.click(".case summary")
        assert page.url.endswith("#q=wrong+refund&status=failing&case=refund_date")
        page.reload()
        assert page.input_value("#search") == "wrong refund" and read_texts(page, "[aria-pressed=true]") == [
            "failing 1"
        ]
        assert read_texts(page, ".case[open] .id") == ["refund_date"]
        page.click(".case summary")
        assert "case=" not in page.url


def test_the_attributed_edit_and_the_failed_field_are_marked_by_word_and_digit(repo, endpoint):
    checks = {"grader": "json_fields", "expect": {"types": {"cents": "int"}}}
    repo.commit_suite(endpoint.url, [build_cases("a")[0] | checks])
    repo.write("prompt.txt", "Be kind.\nSay more.\n" + "Some words. " * 50 + "Give whole cents.")
    repo.commit()
    repo.write("prompt.txt", "Be brief.\nSay more.\n" + "Some words. " * 50 + "Give exact cents.")
    ids = count(1234567890123456789)

    def respond(request):
        cents = "450.0" if "exact" in request.system else "450"
        return f'{{"id": {next(ids)}, "text": "{"word " * 500}", "cents": {cents}}}'

    endpoint.respond = respond
    with open_report(repo, "check") as page:
        assert read_texts(page, ".culprit h2")[0].startswith("Reverting this edit restores a: 0/")
        assert read_texts(page, ".culprit > .diff b") == ["prompt.txt:3"]
        assert read_texts(page, ".culprit > .diff mark") == ["whole", "exact"]
        assert read_texts(page, ".answer-diff .diff-name") == ["cents"]
        assert read_texts(page, ".answer-diff mark") == ["450", "450.0"]
        detail = page.inner_text(".detail")
        assert '"id": 12345678901234567' in detail and "more outputs, worded differently" in detail
        assert "Revert or reword the edit at prompt.txt:3" in page.inner_text("#next")


def test_a_case_shows_its_request_and_each_step(repo, endpoint):
    def decide(request):
        response = respond_carefully(request)
        return ("refund", {"cents": 45}) if "hasty" in request and response[0] == "refund" else response

    build_agent(repo, endpoint, decide)
    repo.write("prompt.txt", "hasty")
    with open_report(repo, "check") as page:
        assert read_texts(page, ".asked .role") == ["system", "user", "tools", "expected"]
        assert read_texts(page, ".asked pre")[:2] == ["hasty", "Refund order A-12."]
        assert read_texts(page, ".step-pair > :last-child pre")[3:] == [
            *['look_up({"order": "A-12"})', '{"status": "delivered", "cents": 450}'],
            *['refund({"cents": 45})', "money sent", "It is refunded."],
        ]
        assert read_texts(page, ".answer-diff :is(.diff-name, mark)") == ["refund.cents", "450", "45"]


def test_a_case_shows_an_applications_log(repo):
    repo.write("app.py", "def answer(prompt):\n    print('looking it up')\n    return {}[prompt]\n")
    repo.write("evalharness.yml", {"target": {"kind": "function", "function": "app:answer"}})
    repo.write("evals/cases.jsonl", [{"id": "a", "prompt": "a", "grader": "exact", "expect": "ok"}])
    with open_report(repo, "run", fragment="#case=a") as page:
        log = page.inner_text(".turn.log pre")
        assert log.startswith("looking it up") and "KeyError: 'a'" in log


def test_a_judged_case_shows_both_outputs_side_by_side_with_the_judges_reasons(repo, endpoint):
    Models(endpoint)
    commit_judged_suite(repo, endpoint)
    repo.write("prompt.txt", "a week")
    with open_report(repo, "check", fragment="#case=returns") as page:
        base, head = page.locator(".detail .sides section").all()
        assert "passed: The periods agree.\n\nthirty days" in base.inner_text()
        assert "failed: The periods differ.\n\na week" in head.inner_text()
        assert base.bounding_box()["y"] == head.bounding_box()["y"] and read_texts(page, ".answer-diff") == []


def test_a_dataset_shows_both_accuracies_its_groups_and_its_confusions(repo, endpoint):
    repo.write("data/tickets.jsonl", ROWS)
    repo.commit_suite(endpoint.url, [TICKETS])
    repo.write("prompt.txt", "edited")
    endpoint.respond = build_router(edited=build_numbered_rows(["cards"], range(18)))
    with open_report(repo, "check") as page:
        assert read_texts(page, ".message")[0] == "cards 0"
        assert read_texts(page, ".accuracy b") == ["100.0%", "70.0%"]
        assert read_texts(page, ".numbers tbody tr >> nth=0 >> td")[:4] == [
            "cards",
            "20",
            "100.0%",
            "10.0% (decreased)",
        ]
        assert read_texts(page, ".confusions td") == ["2", "", "18", "", "20", "", "", "", "20"]


def test_nightly_runs_are_dated_and_an_outage_is_not_rendered_as_a_failure(repo, endpoint):
    repo.commit_suite(endpoint.url, ["a"])
    run_nightly_schedule(repo, endpoint, build_unstable_week())
    with open_report(repo) as page:
        assert read_texts(page, ".night") == ["01-02", "01-03", "01-04", "01-05"] and read_texts(page, ".outage") == [
            "01-03"
        ]
        assert "First failing nightly run: 2027-01-05" in page.inner_text(".detail")


def test_regressions_come_before_the_edits_to_the_tests(repo, endpoint):
    ids = [f"c{n}" for n in range(300)]
    repo.commit_suite(endpoint.url, ids)
    cases = [case | {"ignore_case": True} for case in build_cases(*ids)]
    cases[-1]["expect"] = "no"
    repo.write("evals/cases.jsonl", cases)
    with open_report(repo, "check") as page:
        assert page.locator(".case.regression").bounding_box()["y"] < 700 and read_texts(page, "#changes tr") == []
        page.click("#changes summary")
        page.wait_for_selector("#changes tr")
        assert page.locator("#changes tbody tr").count() == 300


# The left edge of each word's bounding box.
LEFT_EDGES = """(node, words) => words.map((word) => {
  const walker = document.createTreeWalker(node, NodeFilter.SHOW_TEXT);
  while (!walker.nextNode().data.includes(word));
  const range = new Range();
  const start = walker.currentNode.data.indexOf(word);
  range.setStart(walker.currentNode, start);
  range.setEnd(walker.currentNode, start + word.length);
  return range.getBoundingClientRect().left;
})"""


def test_a_phone_shows_variant_names_a_long_url_and_arabic_in_order(repo, endpoint):
    words = ["سعر", "X1", "مئة"]
    repo.commit_suite(endpoint.url, ["plain", "json", "url"])
    repo.write("prompt.txt", "bad")
    responses = {
        "plain": " ".join(words),
        "json": json.dumps({"a": " ".join(words)}, ensure_ascii=False),
        "url": build_error(400, "see https://example.com/" + "x" * 200),
    }
    endpoint.respond = lambda request: responses[request.prompt] if request.system == "bad" else "ok"
    with open_report(repo, "check", width=390) as page:
        for row in page.locator(".case:not([open]) > summary").element_handles():
            row.click()
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert [name.is_visible() for name in page.locator(".side-name").all()] == [True] * 6
        assert page.locator(".id").first.bounding_box()["width"] > 300
        outputs = page.locator(".sides pre", has_text="X1").all()
        for output in outputs:
            first, token, last = output.evaluate(LEFT_EDGES, words)
            assert first > token > last
        assert len(outputs) == 2


def save_screenshot(page, name):
    if directory := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(directory, name), full_page=True)


def test_rows_are_filtered_by_group(repo, endpoint):
    repo.write("data/tickets.jsonl", ROWS)
    repo.commit_suite(endpoint.url, [TICKETS])
    repo.write("prompt.txt", "edited")
    endpoint.respond = build_router(edited=build_numbered_rows(["cards"], range(20)))
    with open_report(repo, "check") as page:
        page.select_option("#group", label="tickets / refunds (20)")
        page.reload()
        assert read_texts(page, ".label.group") == ["tickets / refunds"] * 20
        save_screenshot(page, "report-group.png")
        page.select_option("#group", label="All groups")
        assert page.locator(".case").count() == 60


def test_an_edited_contract_is_marked_on_its_case(repo, endpoint):
    repo.commit_suite(endpoint.url, ["a", "b"])
    repo.write("prompt.txt", "bad")
    repo.write("evals/cases.jsonl", [build_cases("a")[0] | {"grader": "contains"}, *build_cases("b")])
    endpoint.respond = lambda request: "not ok" if (request.system, request.prompt) == ("bad", "a") else "ok"
    with open_report(repo, "check") as page:
        assert read_texts(page, ".row:has(.contract-edit) .id") == ["a"] and page.locator("#group").is_hidden()


def test_an_extra_step_shifts_no_later_step(repo, endpoint):
    def respond(request):
        if "careless" in request and "deleted" not in request and "money sent" not in request:
            return ("delete_account", {})
        return respond_carefully(request)

    results = {"look_up": "delivered", "refund": "money sent", "delete_account": "deleted"}
    build_agent(repo, endpoint, respond, tool_results=results)
    repo.write("prompt.txt", "careless")
    with open_report(repo, "check") as page:
        assert read_texts(page, ".differs > :first-child:is(.caption)") == ["(no such step)"] * 2
        assert page.locator(".differs").count() == 3  # with the system prompt
        save_screenshot(page, "report-steps.png")


def test_the_history_is_charted(repo, endpoint):
    repo.commit_suite(endpoint.url, target={"prices": {"input": 1, "output": 4}})
    for _ in range(3):
        repo.run_cli("nightly")
    with open_report(repo, "history") as page:
        assert read_texts(page, "h2") == ["Pass rate", "Score", "Tokens", "Cost"]
        assert page.locator("circle").count() == 12 and len(page.requested_urls) == 1
        save_screenshot(page, "history.png")
