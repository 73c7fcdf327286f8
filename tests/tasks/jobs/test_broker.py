import json
import pickle
import sqlite3
from contextlib import closing

import pytest
from kombu.exceptions import ContentDisallowed
from kombu.serialization import loads, prepare_accept_content

from rowwise_tasks.jobs.broker import Broker, queue_of
from rowwise_tasks.worker.heartbeat import Heartbeat


def take_messages(service):
    with service.broker.celery.connection_for_read() as connection:
        channel = connection.default_channel
        return list(iter(lambda: channel.basic_get(queue_of("cpu"), no_ack=True), None))


def test_a_message_holds_an_id_in_json_and_no_pickle_is_accepted(api, service):
    job = api.submit()
    (message,) = take_messages(service)
    assert json.loads(message.body)[:2] == [[job["id"]], {}]
    accepted = prepare_accept_content(service.broker.celery.conf.accept_content)
    with pytest.raises(ContentDisallowed):
        loads(pickle.dumps(1), "application/x-python-serialize", "binary", accept=accepted)


def test_messages_are_repeated_only_for_a_free_worker_and_are_not_kept(api, service):
    api.submit()
    impatient = Broker(service.config.model_copy(update={"lease_seconds": -1}))
    Heartbeat(service, "gpu").beat()
    impatient.announce(service.database)
    assert len(take_messages(service)) == 1
    Heartbeat(service, "cpu").beat()
    impatient.announce(service.database)
    impatient.forget_delivered()
    with closing(sqlite3.connect(service.config.folder / "broker.sqlite")) as file:
        assert file.execute("SELECT visible FROM kombu_message").fetchall() == [(1,)]
