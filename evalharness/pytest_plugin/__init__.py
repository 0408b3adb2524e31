"""The `pytest11` entry point. Every pytest run imports it, so it only declares options until `--evalharness` is set."""

import pytest

# The keyword arguments of `evalharness.check` that have an `--evalharness-*` option, with their metavars.
CHECK_OPTIONS = {
    "base": "REF",
    "config": "FILE",
    "lane": "LANE",
    "model": "NAME",
    "head_model": "NAME",
    "base_url": "URL",
    "repeats": "N",
    "max_calls": "N",
    "concurrency": "N",
    "timeout": "SECONDS",
    "ledger": "FILE",
    "memory": "STORE",
    "name": "NAME",
    "json": "FILE",
    "markdown": "FILE",
    "html": "FILE",
}


def pytest_addoption(parser: "pytest.Parser") -> None:
    add = parser.getgroup("evalharness").addoption
    add("--evalharness", action="store_true", help="run `evalharness check`, with a test for each case and dataset")
    add("--evalharness-strict", action="store_true", help="fail the `verdict` test if the check is inconclusive")
    for name, metavar in CHECK_OPTIONS.items():
        flag = name.replace("_", "-")
        add(f"--evalharness-{flag}", metavar=metavar, help=f"as `evalharness check --{flag}`")


@pytest.hookimpl(trylast=True)  # registered last, the plugin's wrappers enclose those of `--last-failed`
def pytest_configure(config: "pytest.Config") -> None:
    config.addinivalue_line("markers", "evalharness: a test that `--evalharness` adds")
    if not config.getoption("evalharness") or config.getoption("help"):
        return
    if int(pytest.__version__.partition(".")[0]) < 8:
        raise pytest.UsageError(f"--evalharness needs pytest 8 or later, not {pytest.__version__}")
    is_distributed = config.getoption("dist", "no") != "no" and config.getoption("tx", None)
    if is_distributed and not config.getoption("collectonly"):
        raise pytest.UsageError(
            "--evalharness cannot run under pytest-xdist, as each worker would run its own check; add `-n 0`. "
            "The check makes its calls concurrently."
        )
    from evalharness.pytest_plugin.plugin import CheckPlugin

    config.pluginmanager.register(CheckPlugin(config), "evalharness-check")
