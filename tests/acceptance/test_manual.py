"""The manual's commands, as a reader would run them."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.acceptance.processes import ROWWISE, environment, serving
from tests.servers import missing

pytestmark = pytest.mark.long

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"```(sh|py)\n(.*?)```", re.DOTALL)


def test_the_commands_of_each_page_run(tmp_path):
    if not (shutil.which("curl") and shutil.which("jq")):
        missing("The manual's commands need curl and jq.")
    tutorial = ROOT / "docs/tutorial.md"
    pages = [tutorial, ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {tutorial})]
    blocks = {"sh": "", "py": ""}
    for page in pages:
        for language, code in BLOCK.findall(page.read_text()):
            blocks[language] += code
    # All the Python shares one process, since each would spend seconds on loading TensorFlow.
    script = f"{blocks['sh']}python - <<'PYTHON'\n{blocks['py']}PYTHON\n"
    env = environment(tmp_path) | {"PYTHONPATH": str(ROOT), "no_proxy": "127.0.0.1"}
    # With two workers, one loads its next trainer while the other trains.
    with serving(tmp_path, env, workers=2) as (_, api):
        env["PATH"] = f"{ROWWISE.parent}:{env['PATH']}"
        env["ROWWISE_URL"] = str(api.http.base_url).rstrip("/")
        command = ["bash", "-exo", "pipefail", "-c", script]
        ran = subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=1200
        )
        assert ran.returncode == 0, ran.stderr[-3000:]
        jobs = api.call("GET", "/v1/jobs", 200)["items"]
        first = jobs[-1]
        assert first["best_metrics"]["rmse"] < 0.88  # The suggested spec, as it stands.
        assert {job["kind"] for job in jobs} == {"new", "restore", "warm_start", "evaluation"}
        assert {job["status"] for job in jobs} == {"succeeded"}
        logs = "".join(line["text"] for line in api.list(first, "logs"))
    old, new = map(
        float, re.search(r"ndcg_at_10 ([\d.]+) before, ([\d.]+) now", ran.stdout).groups()
    )
    assert new > old
    assert (tmp_path / "movies/lists.csv").read_text().count("\n") == 1 + 2 * 5
    assert not re.search("absl|oneDNN|cuInit", logs + (tmp_path / "serve.log").read_text())
