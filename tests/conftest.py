import gc
import os

import pytest
from hypothesis import settings

# The tests run in parallel, so a thread pool in each would only crowd the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Compiling makes millions of small objects, and the default pace of collection adds a tenth to it.
gc.set_threshold(50_000)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture
def broker(tmp_path, monkeypatch):
    """A running Mosquitto, with the test's own folder as the current one."""
    from tests.mosquitto import Mosquitto  # the emulated Raspberry Pi needs no paho

    monkeypatch.chdir(tmp_path)
    with Mosquitto(tmp_path) as broker:
        yield broker


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("FORBID_SKIPS"):
        report.outcome, report.longrepr = "failed", f"Skipped: {report.longrepr}"
    return report
