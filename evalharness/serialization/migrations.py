"""Results that versions up to 2.0.0 stored have statuses and English text, but no evidence and no diagnostics."""

from evalharness.model import Json

_REFERENCES = {"check": "live_base", "nightly": "baseline", "accept": "baseline", "compare": "stored_run"}
_COMPARISONS: dict[str, Json] = {
    "regression": {"finding": "decrease"},
    "drift": {"finding": "decrease", "attributable": False},
    "suspect": {"finding": "unresolved"},
    "invalid": {"complete": False},
    "improved": {"finding": "increase"},
    "new": {"pairing": "new"},
    "removed": {"pairing": "removed"},
    "unchanged": {"pairing": "skipped"},
}


def migrate_case(case: Json, command: str) -> Json:
    if "comparison" in case:
        return case
    migrated = case | _migrate_status(case, command)
    if row := case.get("row"):
        is_complete = case["status"] != "invalid"
        is_compared = is_complete and case.get("base") and not case.get("known_failure")
        migrated["row"] = row | {
            "rate_change": _get_rate(case["head"]) - _get_rate(case["base"]) if is_compared else None,
            "complete": is_complete,
            "failed_by_judge": "judge" in case["head"].get("kinds", ()),
        }
    return migrated


def migrate_summary(summary: Json) -> Json:
    if "diagnostics" in summary:
        return summary
    texts = {
        "blocking" if summary["verdict"] == "inconclusive" else "warning": summary.get("obstacles", ()),
        "note": summary.get("notes", ()),
        "limit": filter(None, [summary.get("limits")]),
    }
    diagnostics = [_wrap_text(severity, text) for severity, items in texts.items() for text in items]
    datasets = [_migrate_dataset(dataset, summary) for dataset in summary.get("datasets", ())]
    migrated = summary | {"diagnostics": diagnostics, "datasets": datasets}
    if decrease := summary.get("suite_drop"):
        comparison = _COMPARISONS[decrease["verdict"]] | {"drift_since": decrease.get("since")}
        migrated["suite"] = decrease | {"comparison": comparison}
    return migrated


def _migrate_dataset(dataset: Json, summary: Json) -> Json:
    migrated = dataset | _migrate_status(dataset, summary["command"])
    if dataset["status"] == "pass":
        migrated["comparison"]["diagnostic"] = None
    shard_count = int((summary.get("shard") or "1/1").partition("/")[2])
    row_counts = {"total_rows": dataset["rows"] * shard_count, "sampled_rows": dataset["rows"]}
    return migrated | row_counts | {"marks": list(filter(None, [dataset.get("mark")]))}


def _migrate_status(unit: Json, command: str) -> Json:
    diagnostic = _wrap_text("detail", unit["note"]) if unit.get("note") else None
    comparison = {
        "reference": _REFERENCES.get(command, "none"),
        "pairing": "changed",
        "drift_since": unit.get("drift_since"),
        "diagnostic": diagnostic,
    }
    return {"comparison": comparison | _COMPARISONS.get(unit["status"], {}), "diagnostic": diagnostic}


def _wrap_text(severity: str, text: str) -> Json:
    return {"code": f"stored_{severity}", "severity": severity, "message": text, "parameters": {"text": text}}


def _get_rate(counts: Json) -> float:
    return float(counts["passed"] / counts["valid"]) if counts["valid"] else 0.0
