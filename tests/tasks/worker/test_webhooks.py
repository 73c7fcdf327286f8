import pytest
from sqlalchemy import update

from rowwise_tasks.config import Config
from rowwise_tasks.errors import Refusal
from rowwise_tasks.store import deliveries, jobs
from rowwise_tasks.store.schema import Delivery, Webhook
from rowwise_tasks.worker import webhooks
from tests.api import until
from tests.servers import on_both_databases
from tests.webhooks import SECRET, receiver


@pytest.fixture
def receivers(monkeypatch):
    monkeypatch.setattr(webhooks, "_POLL_SECONDS", 0.02)
    with receiver() as first, receiver() as second:
        yield first, second


@pytest.fixture
def further_settings(receivers):
    return {"webhook_urls": ", ".join(x.url for x in receivers), "webhook_secret": SECRET}


@on_both_databases
def test_each_end_is_told_once_and_one_hanging_address_delays_no_other(receivers, api, service):
    hanging, good = receivers
    hanging.may_answer.clear()
    job = api.submit({"name": "né", "tags": ["a"]})
    with pytest.raises(ZeroDivisionError), service.database.write() as session:
        jobs.fail(session, jobs.get(session, job["id"]), "It is rolled back.")
        raise ZeroDivisionError
    api.cancel(job), api.cancel(job)
    space = {"/training/epochs": {"choices": [1]}}
    api.client.cancel_sweep(
        api.client.submit_sweep({"spec": api.spec(), "space": space, "trials": 1})["id"]
    )
    until(lambda: len(list(api.client.deliveries("delivered"))) == 3)
    assert sorted(x["type"] for _, x in good.received) == [
        *["job.cancelled"] * 2,
        "sweep.cancelled",
    ]
    told = good.received[0][1]["data"]
    assert told == {name: api.get(job)[name] for name in told} and told["name"] == "né"
    hanging.may_answer.set()
    until(lambda: not list(api.client.deliveries("pending")))
    assert len({id_ for x in receivers for id_, _ in x.received}) == 6
    assert "hush" not in str(list(api.client.deliveries()))


def test_a_refused_message_is_retried_given_up_and_sent_again(receivers, api, service, monkeypatch):
    monkeypatch.setattr(deliveries, "RETRY_SECONDS", (0, 0.05))
    (flaky, _), receivers[0].status = receivers, 302
    api.cancel(api.submit())
    (failed,) = until(lambda: list(api.client.deliveries("failed")))
    assert (failed["attempts"], failed["error"]) == (3, "It answered 302.")
    flaky.status = 200
    api.client.retry_delivery(failed["id"])
    until(lambda: len(list(api.client.deliveries("delivered"))) == 2)
    assert flaky.received == [(failed["id"], failed["payload"])] * 4
    api.call("POST", f"/v1/deliveries/{failed['id']}/retry", 409)

    with service.database.write() as session:
        session.execute(update(Delivery).filter_by(id=failed["id"]).values(created_at=0))
        deliveries.forget_old(session)
    assert len(list(api.client.deliveries())) == 1
    with service.database.write() as session:
        session.execute(update(Webhook).values(seen_at=0))
        deliveries.forget_old(session)
    assert list(api.client.deliveries()) == []


@pytest.mark.parametrize(
    ("urls", "secret", "words"),
    [
        ("https://a.example/x", "", "ROWWISE_WEBHOOK_SECRET: webhooks need a secret"),
        ("https://a.example/x", "whsec_hush", "24 to 64 bytes"),
        ("a.example/hush", SECRET, "ROWWISE_WEBHOOK_URLS: each must be a URL"),
    ],
)
def test_bad_settings_are_refused_without_showing_them(monkeypatch, urls, secret, words):
    monkeypatch.setenv("ROWWISE_WEBHOOK_URLS", urls)
    monkeypatch.setenv("ROWWISE_WEBHOOK_SECRET", secret)
    with pytest.raises(Refusal, match=words) as refusal:
        Config.load()
    assert "hush" not in str(refusal.value)
