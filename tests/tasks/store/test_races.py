import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.servers import on_both_databases
from tests.storage import assert_whole_with_no_orphans

pytestmark = pytest.mark.long

RESTLESS = {"epochs": 10**6, "checkpoint_every_steps": 1, "keep_checkpoints": 1}


@on_both_databases
def test_cancel_restore_delete_and_retention_race_and_leave_all_whole(api, service, train):
    parent = api.submit({"training": RESTLESS})
    known, gone = [parent["id"]], []

    def meddle(seed):
        rng, seen = random.Random(seed), Counter()
        for turn in range(40):
            # The parent trains on at first, so that its retention has restores to race with.
            job_id = rng.choice(known[-3:] if turn > 30 else known[1:][-3:] or known)
            action = rng.choice(["restore", "restore parent", "cancel", "delete", "delete"])
            if action == "restore parent" or (turn <= 30 and job_id == parent["id"]):
                job_id, action = parent["id"], "restore"
            path = f"/v1/jobs/{job_id}"
            reply = (
                api.http.delete(path) if action == "delete" else api.http.post(f"{path}/{action}")
            )
            seen[action, reply.status_code] += 1
            if reply.status_code == 202:
                known.append(reply.json()["id"])
            elif reply.status_code == 204:
                gone.append(job_id)
        return seen

    with ThreadPoolExecutor(5) as pool:
        training = pool.submit(train, parent)
        try:
            api.wait(parent, lambda _: api.list(parent, "checkpoints"))
            seen = sum(pool.map(meddle, range(4)), Counter())
        finally:
            api.cancel(parent)
        assert training.result()["status"] == "cancelled"
    assert {status for _, status in seen} <= {200, 202, 204, 404, 409}
    assert seen["restore", 202] and seen["delete", 204] and len(gone) == len(set(gone))
    left = api.call("GET", "/v1/jobs", 200, params={"limit": 1000})["items"]
    assert {job["id"] for job in left} == set(known) - set(gone)
    assert all(api.list(job, "checkpoints") for job in left)
    assert_whole_with_no_orphans(service)
