"""The options of `pytest --unstick`. Every run loads this, so it imports unstick only when asked."""

import os
from typing import Any

import pytest

USUAL_DEADLINE = "60s"


def pytest_addoption(parser: Any) -> None:
    group = parser.getgroup("unstick")
    group.addoption("--unstick", action="store_true", help="one GPU fault or hang fails one test")
    group.addoption(
        "--unstick-deadline",
        metavar="TIME",
        help=f"end any launch that runs for longer, as in 500ms or 2s; or off (default: {USUAL_DEADLINE})",
    )
    group.addoption(
        "--unstick-capture", metavar="DIR", help="save each fault or hang there, for 'unstick replay'; or off"
    )


def protect(options: Any) -> None:
    if not options.unstick:
        for name in ("deadline", "capture"):
            if getattr(options, f"unstick_{name}") is not None:
                raise pytest.UsageError(f"--unstick-{name} needs --unstick")
        return
    if options.unstick_capture == "off":
        os.environ.pop("UNSTICK_CAPTURE", None)
    elif options.unstick_capture is not None:
        os.environ["UNSTICK_CAPTURE"] = os.path.abspath(options.unstick_capture).replace("%", "%%")
    if options.unstick_deadline == "off":
        os.environ.pop("UNSTICK_DEADLINE", None)
    else:
        os.environ["UNSTICK_DEADLINE"] = (
            options.unstick_deadline or os.environ.get("UNSTICK_DEADLINE") or USUAL_DEADLINE
        )
    import unstick

    if (health := unstick.health()).state == "unprotected":
        reason = str(health.reason)
        if options.unstick_deadline:
            reason = reason.replace("UNSTICK_DEADLINE", "--unstick-deadline")
        raise pytest.UsageError(f"--unstick can't protect the tests: {reason}")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: Any) -> None:
    """A conftest.py is where a suite first loads CUDA."""
    protect(early_config.known_args_namespace)


def pytest_configure(config: Any) -> None:
    config.addinivalue_line(
        "markers", "unstick(deadline): under --unstick, the seconds that each launch may run"
    )
    protect(config.option)
    if config.option.unstick:
        from unstick._pytest import Plugin

        config.pluginmanager.register(Plugin())
