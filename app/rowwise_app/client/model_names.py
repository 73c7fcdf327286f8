"""The client's methods for model names."""

from rowwise_app.client.answers import ModelWithHistory
from rowwise_app.client.paths import path_of
from rowwise_app.client.transport import Transport


class ModelNameCalls:
    """The part of `Client` that shows, moves and deletes model names."""

    _transport: Transport

    def model(self, name: str) -> ModelWithHistory:
        """Return the job that a model's name points at, and the name's history.

        Args:
            name: A name that `point_model` made.

        Example:
            >>> _ = client.point_model("shop", job["id"])
            >>> client.model("shop")["job_id"] == job["id"]
            True
        """
        return self._transport.call("GET", path_of("models", name))

    def point_model(
        self, name: str, job_id: str, expected_version: int | None = None
    ) -> ModelWithHistory:
        """Point a model's name at a job, creating the name if it is new.

        `predict`, `recommend`, `evaluate` and `download` take the name in place of a job's id, so
        their callers need not change when you retrain.

        Args:
            name: Letters, digits and `_`, and after the first character also `.` and `-`. It must
                not start as an id does, with `job_`, `sweep_` or `data_`.
            job_id: The id of a job that has ended and has a checkpoint.
            expected_version: The `version` that you saw, or 0 if the name must be new. If the name
                has moved to another job since, the call is refused with a 409.

        Example:
            >>> client.point_model("stars", job["id"])["version"]
            1
            >>> client.predict("stars", ratings.head())["job_id"] == job["id"]
            True
        """
        expected = {} if expected_version is None else {"expected_version": expected_version}
        return self._transport.call(
            "PUT", path_of("models", name), json={"job_id": job_id} | expected
        )

    def roll_back(self, name: str, expected_version: int | None = None) -> ModelWithHistory:
        """Point a model's name back at the job that it pointed at before.

        Each call goes one job further back, so this request is never retried.

        Args:
            name: The model's name.
            expected_version: The `version` that you saw. If the name has moved since, the call is
                refused with a 409, so it is safe to repeat, or to race with a colleague.

        Example:
            >>> longer = client.restore(job["id"], overrides={"training": {"epochs": 2}})
            >>> _ = client.point_model("live", job["id"])
            >>> live = client.point_model("live", client.wait(longer["id"], show=False)["id"])
            >>> client.roll_back("live", live["version"])["job_id"] == job["id"]
            True
        """
        body = {"expected_version": expected_version}
        return self._transport.once("POST", path_of("models", name, "rollback"), json=body)

    def delete_model(self, name: str) -> None:
        """Delete a model's name and its history. The jobs are kept.

        Args:
            name: The model's name.

        Example:
            >>> _ = client.point_model("trial", job["id"])
            >>> client.delete_model("trial")
        """
        self._transport.delete(path_of("models", name))
