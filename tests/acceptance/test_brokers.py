"""What is particular to RabbitMQ, and to Redis over TLS."""

import subprocess
import time
from itertools import takewhile

import pytest
from kombu.exceptions import OperationalError

from rowwise_tasks.config import Config
from rowwise_tasks.jobs.broker import Broker
from rowwise_tasks.worker import doctor
from tests.acceptance.processes import ROWWISE, environment, running, serving
from tests.servers import rabbitmq_server, redis_server_with_tls

pytestmark = pytest.mark.long

TIMEOUT_SECONDS = 2


def test_a_job_may_outlast_rabbitmqs_consumer_timeout_while_another_waits(tmp_path):
    settings = f"{{consumer_timeout, {TIMEOUT_SECONDS * 1000}}}, {{channel_tick_interval, 200}}"
    with rabbitmq_server(settings) as url:
        env = environment(tmp_path, broker_url=url, lease_seconds=600)  # No message comes twice.
        with serving(tmp_path, env, workers=0) as (_, api), running(env, "worker") as worker:
            endless = api.submit({"training": {"epochs": 10**6}})
            waiting = [api.submit() for _ in "12"]
            api.wait(endless, lambda now: now["status"] == "running")
            time.sleep(4 * TIMEOUT_SECONDS)
            assert (api.get(endless)["status"], api.get(endless)["attempt"]) == ("running", 1)
            api.cancel(endless)
            assert [api.wait(job)["status"] for job in waiting] == ["succeeded"] * 2
            assert worker.poll() is None
        assert worker.returncode == 0


def test_tls_is_warned_of_until_its_url_checks_the_certificate(tmp_path):
    def findings(url):
        config = Config(home=tmp_path, broker_url=url)
        found = takewhile(lambda x: "CPU" not in x.subject, doctor.examine(config))
        return [x.status for x in found if x.subject == "broker"]

    with redis_server_with_tls(tmp_path) as server:
        checked = f"{server.url}?ssl_cert_reqs=required"
        trusted = f"{checked}&ssl_ca_certs={tmp_path / 'cert.pem'}"
        assert findings(server.url) == ["ok", "warning"]
        assert findings(checked) == ["failed"]
        assert findings(trusted.replace("localhost", "127.0.0.1")) == ["failed"]
        assert findings(trusted) == ["ok"]

        env = environment(tmp_path, broker_url=server.url)
        started = subprocess.run([ROWWISE, "migrate"], env=env, capture_output=True, check=True)
        assert b"checks no certificate" in started.stderr
        with serving(tmp_path, environment(tmp_path, broker_url=trusted), workers=1) as (_, api):
            assert api.wait(api.submit())["status"] == "succeeded"
        assert "certificate" not in (tmp_path / "serve.log").read_text()

        untrusting = Broker(Config(home=tmp_path, broker_url=checked)).celery
        with pytest.raises(OperationalError, match="certificate verify failed"):
            untrusting.connection_for_write().ensure_connection(max_retries=0)
