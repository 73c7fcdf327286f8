"""Keys and webhooks, with real commands and a real kill."""

import json
import subprocess

import pytest
from sqlalchemy import update

from rowwise_tasks.store.schema import Delivery
from tests.acceptance.cluster import cluster_on
from tests.acceptance.processes import ROWWISE, environment
from tests.api import until
from tests.webhooks import SECRET, receiver

pytestmark = pytest.mark.long


def test_a_kill_loses_no_webhook_and_commands_look_after_keys(tmp_path):
    with receiver() as hooks:
        settings = {"webhook_urls": hooks.url, "webhook_secret": SECRET, "api_token": "sesame"}
        with cluster_on("sqlite", tmp_path, workers=0, **settings) as cluster:
            api, env = (
                cluster.api,
                environment(tmp_path, url=cluster.api.http.base_url, api_token="sesame"),
            )

            def run(*arguments):
                return subprocess.check_output([ROWWISE, *arguments], env=env, text=True).strip()

            api.http.headers["Authorization"] = (
                f"Bearer {run('keys', 'create', 'ada', '--role', 'train')}"
            )
            hooks.may_answer.clear()
            api.cancel(api.submit())
            until(lambda: hooks.received)
            cluster.server.kill(), cluster.server.wait()
            hooks.may_answer.set()
            with cluster.service.database.write() as session:  # As if its claim had run out.
                session.execute(update(Delivery).values(due_at=Delivery.due_at - 20))
            cluster.start_server()
            until(lambda: len(hooks.received) == 2)
            (first, second) = hooks.received
            assert first == second and first[1]["data"]["created_by"] == "ada"
            until(lambda: "delivered" in run("webhooks", "list"))
            assert [x["role"] for x in json.loads(run("keys", "list", "--json"))] == ["train"]
            run("keys", "revoke", "ada")
            api.call("GET", "/v1/jobs", 401)
