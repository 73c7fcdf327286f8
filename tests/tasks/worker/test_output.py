import io

from rowwise_tasks.store import jobs, logs
from rowwise_tasks.worker.output import Output
from tests.leases import claim
from tests.servers import on_both_databases


def print_as(service, lease, text):
    Output(service.database, lease, io.StringIO(text)).close("end")


@on_both_databases
def test_a_log_keeps_its_newest_lines_and_none_of_an_attempt_that_was_replaced(
    api, service, monkeypatch
):
    monkeypatch.setattr(logs, "KEPT_LINES", 5)
    monkeypatch.setattr(logs, "LONGEST_LINE", 8)
    job, other = api.submit(), api.submit()
    print_as(service, claim(service, other), "")
    first = claim(service, job)
    print_as(service, first, "dropped\na\0b\n")
    with service.database.write() as session:
        jobs.release(session, jobs.hold(session, first), "Gone.")
    second = claim(service, job)
    print_as(service, first, "late\n")
    print_as(service, second, "0123456789\n")
    lines = [(line["attempt"], line["text"]) for line in api.list(job, "logs")]
    assert lines == [(1, "a\\0b"), (1, "end"), (2, "01234567"), (2, "89"), (2, "end")]
    assert len(api.list(other, "logs")) == 1


def test_lines_wait_while_the_database_fails(api, service):
    def rename(old, new):
        with service.database.engine.begin() as connection:
            connection.exec_driver_sql(f"ALTER TABLE {old} RENAME TO {new}")

    job = api.submit()
    output = Output(service.database, claim(service, job), io.StringIO("one\n"))
    rename("log_lines", "away")
    output.close("two")
    rename("away", "log_lines")
    output.save()
    assert [line["text"] for line in api.list(job, "logs")] == ["one", "two"]
