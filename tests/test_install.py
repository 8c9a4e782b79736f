"""The wheel, outside the checkout, with the versions that a serving install gets today."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests import tiny

ROOT, UV = Path(__file__).parents[1], Path(sys.executable).with_name("uv")


@pytest.mark.skipif(not UV.exists(), reason="it needs the uv that `make install` brings")
def test_a_serving_install_answers_without_torch(bundle, tmp_path):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run(UV, "build", "--wheel", ROOT, "--out-dir", ".", "--python", sys.executable)
    run(UV, "venv", "serving", "--python", sys.executable)
    run(UV, "pip", "install", "--python", "serving", f"{next(tmp_path.glob('*.whl'))}[cpu]")
    (packages,) = tmp_path.glob("serving/lib/*/site-packages")
    assert not (packages / "torch").exists()
    assert (packages / "compress/demo/t5-small-spider/adapter_model.safetensors").exists()
    assert (packages / "compress/report/templates/report.html").exists()
    question = ("--db", tiny.LIBRARY, "How many books are there?", "--constrained")
    assert run("serving/bin/compress", "ask", bundle, *question) == "select count(*) from book\n"
