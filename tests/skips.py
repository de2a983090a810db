"""A pytest plugin. In CI, a test that is skipped for want of something installable fails."""

import os
import re
import sys
from importlib.util import find_spec

import pytest

EXCUSES = ["needs a CUDA device", "needs Python 3.15", "needs privileges: ", "a space in its path"]
EXCUSES += ["History range not supported"]  # by ipykernel, as jupyter_kernel_test asks for it
if sys.version_info >= (3, 15):  # which has no build of these two
    EXCUSES += ["could not import 'ray'", "could not import 'onnxruntime'"]


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.name == "semantic_search.ipynb" and not find_spec("onnxruntime"):
            item.add_marker(pytest.mark.skip("could not import 'onnxruntime'"))


def judge(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if not re.search("|".join(map(re.escape, EXCUSES)), reason):
            report.outcome, report.longrepr = "failed", f"CI must run this test. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return judge((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return judge((yield))
