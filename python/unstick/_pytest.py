"""What `pytest --unstick` does: each phase of a test ends with a wait, and answers for any fault."""

from collections.abc import Generator
from contextlib import nullcontext
from typing import Any

import pytest

from ._deadline import deadline
from ._health import health
from ._losses import Watch, latest_loss

Phase = Generator[None, None, None]


def run_phase(item: Any, name: str, seconds: Any = None) -> Phase:
    __tracebackhide__ = True
    watch = Watch()
    try:
        with nullcontext() if seconds is None else deadline(seconds, all_threads=True):
            try:
                yield
            except (Exception, pytest.fail.Exception):
                watch.collect()
                raise
            except pytest.skip.Exception:
                if failure := watch.collect():
                    raise failure from None
                raise
            if failure := watch.collect():
                raise failure
        # The test may have expected its error, but not that the GPU would be left unusable.
        if watch.losses() and health().state == "stuck":
            raise latest_loss()
    finally:
        if losses := watch.losses():
            events = [each.event for each in losses if each.event]
            item.add_report_section(name, "unstick", "".join(each.text for each in events))
            item.user_properties += [
                ("unstick_capture", each.report["capture"]) for each in events if "capture" in each.report
            ]
            if health().state == "stuck":
                item.session.shouldfail = f"unstick: stopping, since {item.nodeid} has left the GPU unusable"


def deadline_of(item: Any) -> Any:
    marker = item.get_closest_marker("unstick")
    if marker is not None and (marker.args or set(marker.kwargs) != {"deadline"}):
        pytest.fail("the marker is written as @pytest.mark.unstick(deadline=SECONDS)", pytrace=False)
    return marker and marker.kwargs["deadline"]


class Plugin:
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: Any) -> Phase:
        __tracebackhide__ = True
        if item.session.shouldfail and health().state == "stuck":
            pytest.skip("an earlier test has left the GPU unusable")  # A worker of xdist has tests in hand.
        yield from run_phase(item, "setup")

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: Any) -> Phase:
        __tracebackhide__ = True
        yield from run_phase(item, "call", deadline_of(item))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: Any) -> Phase:
        __tracebackhide__ = True
        if item.session.shouldfail and health().state == "stuck":
            return (yield)
        yield from run_phase(item, "teardown")

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, Any]:
        """What other tests will share must not be lost to the fault of a later fixture."""
        __tracebackhide__ = True
        watch = Watch()
        value = yield
        if fixturedef.scope != "function" and (failure := watch.collect()):
            raise failure
        return value

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, Any]:
        """A module may use the GPU as it is imported."""
        watch = Watch()
        report = yield
        if (failure := watch.collect()) and watch.losses():
            report.outcome, report.longrepr, report.result = "failed", f"unstick: {failure}", []
        return report
