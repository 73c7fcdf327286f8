import json
import subprocess
import sys

import pytest

from rowwise_tasks.config import Config
from rowwise_tasks.worker import doctor
from tests.acceptance.processes import environment
from tests.acceptance.test_commands import rowwise, write_spec
from tests.conftest import BACKEND

pytestmark = pytest.mark.long


def test_nothing_stands_in_for_a_missing_tpu(tmp_path):
    env, spec = environment(tmp_path), write_spec(tmp_path, {"accelerator": "tpu"})
    for command in (("worker", "--accelerator", "tpu", "--device", "0"), ("train", spec)):
        refused = rowwise(env, *command)
        assert refused.returncode == 2 and "finds no TPU" in refused.stderr


def test_the_doctor_runs_every_rule_and_names_what_is_wrong(tmp_path):
    env = environment(tmp_path, shares_code=False, broker_url="nonsense://:secret@here")
    ran = rowwise(env | {"CUDA_VISIBLE_DEVICES": "-1"}, "doctor", "--json")
    findings = {each["subject"]: each for each in json.loads(ran.stdout)}
    assert {subject: each["status"] for subject, each in findings.items()} == {
        "versions": "ok",
        "home": "ok",
        "database": "absent",
        "broker": "failed",
        "CPU:0": "ok",
        "rules on CPU:0": "ok",
        "products on CPU:0": "ok",
        "repeatability on CPU:0": "ok",
        "GPU": "absent",
        "TPU": "absent",
    }
    assert findings["rules on CPU:0"]["detail"].startswith("11 are within")
    assert {"jax": '".[gpu-jax]"', "tensorflow": '".[gpu]"'}[BACKEND] in findings["GPU"]["detail"]
    assert ran.returncode == 1 and "secret" not in ran.stdout
    assert not (tmp_path / "home").exists()


def test_the_doctor_finds_a_home_that_cannot_be_made(tmp_path):
    (tmp_path / "file").touch()
    findings = doctor.examine(Config(home=tmp_path / "file" / "home"))
    assert next(x for x in findings if x.subject == "home").status == "failed"


def test_a_trainer_that_waits_has_opened_no_device():
    """Each runtime refuses to divide the CPU once it has opened its devices."""
    divide = {
        "jax": "import jax; jax.config.update('jax_num_cpu_devices', 3)",
        "tensorflow": "from tensorflow import config as c; c.set_logical_device_configuration("
        "c.list_physical_devices('CPU')[0], [c.LogicalDeviceConfiguration()] * 3)",
    }
    code = f"from rowwise_tasks.training import trainer; trainer.load(); {divide[BACKEND]}"
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stderr
