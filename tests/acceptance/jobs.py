"""A job that lasts long enough for something to happen to it."""

# A few seconds, so that each stop leaves much still to do.
LONG = {"training": {"epochs": 2000, "checkpoint_every_steps": 1013, "eval_every_steps": 2500}}


def further(api, job):
    """Wait until the job runs, and has saved a checkpoint beyond where it stands now."""
    goal = api.get(job)["iterations"] + 1250
    return api.wait(job, lambda now: now["status"] == "running" and now["iterations"] > goal)
