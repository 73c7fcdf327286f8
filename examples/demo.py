"""`make demo`: train on MovieLens through the whole service, stop part way, and restore."""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from examples import movielens
from rowwise_app.cli import spec_file
from rowwise_app.cli.uploads import Uploads
from rowwise_app.client import ApiError, Client, progress
from rowwise_app.client.answers import Job
from rowwise_app.server import embedded
from rowwise_tasks.config import Config


def train_stop_and_restore(client: Client, spec: Path) -> Job:
    def stop_part_way(job: Job) -> Job:
        past_a_third = job["iterations"] > (job["total_iterations"] or sys.maxsize) / 3
        if job["status"] == "running" and past_a_third and not job["cancel_requested"]:
            with suppress(ApiError):  # On a very fast machine it has ended by now.
                client.cancel(job["id"])
        return job

    print("\n1. Train a factorization model on MovieLens, and stop it part way.")
    with Uploads(client, spec.parent) as uploads:
        job = client.submit(uploads.upload_sources(spec_file.read(spec)))
    job = progress.follow(client, map(stop_part_way, client.watch(job["id"])))
    if job["status"] == "failed":
        return job
    *_, saved = (
        c for c in client.checkpoints(job["id"]) if c["iterations"] < job["total_iterations"]
    )
    print(f"\n2. Restore its checkpoint of step {saved['iterations']} from SQL, in a new process.")
    return client.wait(client.restore(job["id"], saved["id"])["id"])


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        # The demo leaves nothing behind, and keeps away from any service that is configured.
        config = Config(home=Path(scratch, "home"), database_url=None, broker_url=None)
        with embedded(config) as client:
            print(f"Rowwise is running at {client.url}, on SQLite, with one Celery worker.")
            job = train_stop_and_restore(client, movielens.write(Path(scratch)))
            if job["status"] != "succeeded":
                sys.exit(f"The job {job['status']}: {job['error']}")
            digest = client.checkpoints(job["id"])[-1]["digest"]
    print(f"\nDigest of the last weights and slots: {digest[:16]}, wherever the job is stopped.")
    print(f"Validation RMSE: {job['metrics']['rmse']:.4f}")


if __name__ == "__main__":
    main()
