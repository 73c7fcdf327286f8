from contextlib import closing

from rowwise_tasks.config import Config
from rowwise_tasks.store.jobs import Lease
from rowwise_tasks.worker.standby import Standby
from tests.conftest import BACKEND


def test_one_trainer_waits_and_a_dead_one_is_never_given_a_job(tmp_path):
    with closing(Standby(Config(home=tmp_path), BACKEND)) as standby:
        first = standby.ready()
        assert standby.ready() is first
        first.kill()
        first.wait()
        with standby.assign(Lease("job_1", 1), 1, BACKEND) as given:
            assert given.poll() is None
            waiting = standby.ready()
            assert len({first.pid, given.pid, waiting.pid}) == 3
            given.kill()
    assert waiting.poll() is not None
