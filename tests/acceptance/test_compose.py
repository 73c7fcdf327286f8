"""`docker-compose.yml` with no engine: Compose reads it, and its commands run as processes."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from tests.acceptance.processes import environment, running
from tests.api import Api, until
from tests.servers import free_port, missing, postgresql_database, redis_server, succeeds

pytestmark = pytest.mark.long

SECRETS = {"POSTGRES_PASSWORD": "quinoa", "REDIS_PASSWORD": "barley", "ROWWISE_API_TOKEN": "sesame"}


def compose_config(variables):
    if shutil.which("docker") and succeeds("docker", "compose", "version"):
        program = ["docker", "compose"]
    elif shutil.which("docker-compose"):
        program = ["docker-compose"]
    else:
        missing("Docker Compose is not installed.")
    command = [*program, "--env-file", os.devnull, "--profile", "gpu", "config", "--format", "json"]
    env = {name: value for name, value in os.environ.items() if name not in SECRETS} | variables
    root = Path(__file__).parents[2]
    return subprocess.run(command, cwd=root, env=env, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_a_default(secret):
    result = compose_config(SECRETS | {secret: ""})
    assert result.returncode and secret in result.stderr


def test_its_commands_train_a_job_and_log_no_secret(tmp_path):
    port, log = free_port(), tmp_path / "log"
    services = json.loads(compose_config(SECRETS | {"API_PORT": str(port)}).stdout)["services"]
    with ExitStack() as stack:
        urls = {
            "ROWWISE_DATABASE_URL": stack.enter_context(postgresql_database()),
            "ROWWISE_BROKER_URL": stack.enter_context(redis_server("barley")).url,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }
        output = stack.enter_context(log.open("a"))
        logged = {"stdout": output, "stderr": output}

        def env_of(name):
            return environment(tmp_path / name) | services[name]["environment"] | urls

        def run(name, command):
            return subprocess.run(command, env=env_of(name), check=False, **logged).returncode == 0

        assert run("migrate", services["migrate"]["command"])
        for name in ("api", "worker"):
            program, *arguments = services[name]["command"]
            form, *check = services[name]["healthcheck"]["test"]
            assert (program, form) == ("rowwise", "CMD") and not run(name, check)
            stack.enter_context(running(env_of(name), *arguments, **logged))
            until(lambda: run(name, check))  # noqa: B023

        gpu = services["gpu-worker"]
        assert (gpu["profiles"], gpu["build"]["args"]) == (["gpu"], {"EXTRA": "gpu-jax"})
        no_gpu = env_of("gpu-worker") | {"CUDA_VISIBLE_DEVICES": "-1"}
        refused = subprocess.run(gpu["command"], env=no_gpu, capture_output=True, timeout=120)
        assert refused.returncode == 2 and b"finds no GPU" in refused.stderr

        token = {"Authorization": "Bearer sesame"}
        options = {"base_url": f"http://127.0.0.1:{port}", "headers": token, "trust_env": False}
        api = Api(stack.enter_context(httpx.Client(**options)))
        assert api.wait(api.submit())["status"] == "succeeded"
    assert "Connected to redis" in log.read_text()
    assert not [secret for secret in SECRETS.values() if secret in log.read_text()]
