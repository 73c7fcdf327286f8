import pytest

from rowwise_tasks.training import journal, trainer
from tests.leases import claim


@pytest.mark.parametrize(("how", "status"), [("cancel", "cancelled"), ("shutdown", "queued")])
def test_preparation_shows_its_stage_and_can_be_stopped(api, service, monkeypatch, how, status):
    monkeypatch.setattr(journal, "_REPORT_SECONDS", 0)
    job, stages = api.submit(), []

    def meddle():
        stages.append(api.get(job)["preparation"]["stage"])
        if how == "cancel" and len(stages) == 2:
            api.cancel(job)
        return how == "shutdown" and len(stages) == 2

    trainer.attempt(service.database, service.config, claim(service, job), lambda: False, meddle)
    job = api.get(job)
    assert stages == ["reading ratings.csv"] * 2
    assert (job["status"], job["preparation"], job["total_iterations"]) == (status, None, None)
    assert list((service.config.folder / "cache").iterdir()) == []
