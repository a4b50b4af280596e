import ast
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="the caps on memory and time need Linux")
def test_damaged_files_are_read_or_refused(tmp_path):
    script = Path(__file__).parents[3] / "scripts" / "fuzz_readers.py"
    done = subprocess.run([sys.executable, script, "--cases", "60", "--keep", tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert min(map(ast.literal_eval(done.stdout).get, ("read", "refused"))) > 100
