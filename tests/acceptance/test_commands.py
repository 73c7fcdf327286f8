import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rowwise import load_model
from tests.acceptance.processes import ROWWISE, environment, running, serving
from tests.ratings import ratings_csv, spec_for

pytestmark = pytest.mark.long


def write_spec(folder, *patches):
    (folder / "my ratings.csv").write_bytes(ratings_csv())
    (folder / "spec.json").write_text(json.dumps(spec_for("my ratings.csv", *patches)))
    return folder / "spec.json"


def rowwise(env, *arguments):
    return subprocess.run(
        [ROWWISE, *arguments], env=env, capture_output=True, text=True, timeout=300
    )


def test_the_demo_stops_restores_and_reaches_its_score(tmp_path):
    root = Path(__file__).parents[2]
    output = subprocess.check_output(
        [sys.executable, "-m", "examples.demo"], cwd=root, env=environment(tmp_path), text=True
    )
    assert "Restore its checkpoint of step" in output
    assert float(re.search(r"Validation RMSE: ([\d.]+)", output)[1]) <= 0.88


def test_train_runs_its_own_job_and_prints_that_alone(tmp_path, api):
    leftover = api.submit({"training": {"epochs": 10**6}})  # In the same home folder.
    result = rowwise(environment(tmp_path), "train", write_spec(tmp_path), "--json")
    job = json.loads(result.stdout)
    assert (result.returncode, job["status"], job["iterations"]) == (0, "succeeded", 45)
    assert "900 training and 100 validation rows" in result.stderr

    rows, model = tmp_path / "rows.txt", tmp_path / "model"
    rows.write_text("i1 40,5 002\ni0 NA 001\n")
    flags = "--columns", "item,age,user", "--delimiter", " ", "--decimal", ","
    scored = rowwise(environment(tmp_path), "predict", job["id"], rows, *flags).stdout.splitlines()
    assert rowwise(environment(tmp_path), "download", job["id"], "-o", model).returncode == 0
    (expected,) = load_model(model).predict([{"user": "002", "item": "i1", "age": 40.5}])
    given, prediction = scored[1].rsplit(",", 1)
    assert (len(scored), scored[0], given) == (3, "item,age,user,prediction", 'i1,"40,5",002')
    assert float(prediction) == pytest.approx(expected)
    assert api.get(leftover)["attempt"] == 0


def test_train_reports_a_refused_spec_and_a_failed_job_from_a_service(tmp_path):
    env = environment(tmp_path, api_token="sesame")
    with serving(tmp_path, env, workers=1) as (_, api):
        api.http.headers["Authorization"] = "Bearer sesame"
        env["ROWWISE_URL"] = str(api.http.base_url)
        faulty = {"data": {"label": "[red]stars"}, "training": {"epochs": 0}}
        refused = rowwise(env, "train", write_spec(tmp_path, faulty))
        assert (refused.returncode, refused.stdout) == (2, "")
        assert re.search(r"/training/epochs: .*\n/data/label: .*'\[red\]stars'", refused.stderr)
        assert api.call("GET", "/v1/datasets", 200)["items"] == []

        wild = {"optimizer": {"dense": {"type": "sgd", "learning_rate": 1e9}}}
        failed = rowwise(env, "train", write_spec(tmp_path, wild))
        assert failed.returncode == 1
        assert re.search(r"Error: The loss became .* at step \d", failed.stderr)


def test_ctrl_c_stops_the_job_at_a_checkpoint_and_says_how_to_go_on(tmp_path):
    spec = write_spec(tmp_path, {"training": {"epochs": 10**6}})
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A shell's background job ignores SIGINT, and its children would inherit that.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with running(environment(tmp_path), "train", spec, "--json", **options) as train:
        next(line for line in train.stderr if "validation rows" in line)
        train.send_signal(signal.SIGINT)
        output, messages = train.communicate(timeout=120)
    job = json.loads(output)
    assert (train.returncode, job["status"]) == (130, "cancelled")
    assert f"/v1/jobs/{job['id']}/restore" in messages and "rowwise restore" in messages


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (["train", "nowhere.json"], {}, "Cannot read nowhere.json"),
        (["serve", "--host", "0.0.0.0"], {}, "Set ROWWISE_API_TOKEN"),
        (["worker"], {"lease_seconds": "soon"}, "ROWWISE_LEASE_SECONDS: Input should be a valid"),
        (["worker"], {"database_url": "oracle://x"}, "must name an SQLite file"),
        (["worker"], {"broker_url": "pigeon://"}, "ROWWISE_BROKER_URL must be"),
        (["worker"], {"memory": 1, "memory_limit": -1}, "ROWWISE_MEMORY is no setting"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(tmp_path, arguments, settings, message):
    result = rowwise(environment(tmp_path, **settings), *arguments)
    assert result.returncode == 2
    assert message in result.stderr and "Traceback" not in result.stderr
