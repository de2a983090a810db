"""The rule of skips.py, in a pytest of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SKIPPING = {
    "test_module.py": "import pytest\npytest.importorskip('no_such_library')\ndef test(): ...",
    "test_program.py": "import pytest\ndef test(): pytest.skip('needs chromium on PATH')",
    "test_gpu.py": "import pytest\n@pytest.mark.skip('needs a CUDA device')\ndef test(): ...",
    "test_ray.py": "import pytest\ndef test(): pytest.skip(\"could not import 'ray'\")",
}
IN_CI = "1 failed, 2 skipped" if sys.version_info >= (3, 15) else "2 failed, 1 skipped"


@pytest.mark.parametrize(("ci", "summary"), [("", "4 skipped"), ("true", f"{IN_CI}, 1 error")])
def test_in_ci_a_missing_library_or_program_is_a_failure(tmp_path, ci, summary):
    for name, source in SKIPPING.items():
        (tmp_path / name).write_text(source)
    command = [sys.executable, "-m", "pytest", "-q", "-pskips", "--continue-on-collection-errors"]
    env = os.environ | {"CI": ci, "PYTHONPATH": str(Path(__file__).parent)}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1].startswith(summary), done.stdout
