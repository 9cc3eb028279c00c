"""A pytest plugin: the quick tier of tests, and the skips of those whose fixture cannot be had."""

from collections import defaultdict
from collections.abc import Generator

import pytest

from harness import fixtures
from harness.fixture import BeyondTier, Unavailable, allow_only

_FULL_ONLY = "only `scripts/test --all` runs it"
_CANNOT_BE_HAD = "cannot be had: "


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--quick", action="store_true", help="only the quick tier of tests")


def pytest_configure(config: pytest.Config) -> None:
    if config.option.quick:
        allow_only(fixtures.QUICK)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not config.option.quick:
        return
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        # Of the two builds, the quick tier tests the one that is shipped.
        if item.get_closest_marker("full") or parameters.get("shim") == "dev":
            item.add_marker(pytest.mark.skip(_FULL_ONLY), append=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup() -> Generator[None, None, None]:
    return (yield from _skipping_what_lacks_a_fixture())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Generator[None, None, None]:
    return (yield from _skipping_what_lacks_a_fixture())


def _skipping_what_lacks_a_fixture() -> Generator[None, None, None]:
    try:
        return (yield)
    except BeyondTier:
        pytest.skip(_FULL_ONLY)
    except Unavailable as why:
        pytest.skip(f"{_CANNOT_BE_HAD}{why}")


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    skipped = defaultdict(list)
    for report in terminalreporter.stats.get("skipped", []):
        skipped[report.longrepr[2].removeprefix("Skipped: ")].append(report.nodeid)
    if full_only := skipped.pop(_FULL_ONLY, None):
        terminalreporter.line(f"{len(full_only)} more tests are left for `scripts/test --all`")
    for reason, tests in skipped.items():
        terminalreporter.section(f"NOT TESTED: {reason}", sep="!", yellow=True, bold=True)
        terminalreporter.line("\n".join(sorted(tests)))
