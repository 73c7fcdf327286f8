"""Files under the data roots, and all that lies outside them."""

import itertools
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rowwise_tasks.config import Config
from tests.ratings import ratings_csv


@pytest.fixture
def root(tmp_path, service):
    for name in ("root/a.csv", "root/days/1.csv", "root/days/2.csv", "root-2/private.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(ratings_csv())
    root = tmp_path / "root"
    (root / "link.csv").symlink_to(tmp_path / "root-2/private.csv")
    (root / "linked").symlink_to(tmp_path / "root-2")
    (root / "inner.txt").symlink_to(root / "a.csv")
    os.mkfifo(root / "pipe")
    allow(service, root)
    return root


def allow(service, *roots):
    config = service.config.model_copy(update={"data_roots": tuple(map(str, roots))})
    object.__setattr__(service, "config", config)


def reading(source):
    return {"data": {"train": source}}


@pytest.mark.parametrize("source", ["{}/a.csv", "file://{}/days/../a.csv", "a.csv", "inner.txt"])
def test_a_file_under_a_root_is_read_as_its_upload(api, root, source):
    assert api.validate(reading(source.format(root)))["variables"] == api.validate()["variables"]


@pytest.mark.parametrize(
    "source",
    [
        "{}-2/private.csv",
        "{}-2/absent.csv",
        "../root-2/private.csv",
        "file://{}/../root-2/private.csv",
        "link.csv",
        "linked/private.csv",
        "linked/*",
        "*/*.csv",
        "l*.csv",
        "*/absent*",
        "*/../../root-2/private.csv",
        "zip://a.csv::{}-2/private.csv",
        "local://{}-2/private.csv",
    ],
)
def test_nothing_outside_the_roots_is_read_or_named(api, root, source):
    (fault,) = api.faults("/v1/jobs", api.spec(reading(source.format(root)))).values()
    assert "outside ROWWISE_DATA_ROOTS" in fault and "private" not in fault


@pytest.mark.parametrize("source", ["pipe", "days", "absent.csv", "absent*", "x" * 300])
def test_what_is_no_file_is_a_fault(api, root, source):
    assert source in api.faults("/v1/jobs", api.spec(reading(source)))["/data/train"]


def test_a_url_is_read_only_under_its_root(api, service, root):
    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            asked.append(self.path)
            if self.path != "/root/moved.csv":
                return super().send_head()
            self.send_response(302)
            self.send_header("Location", "/root-2/private.csv")
            self.end_headers()
            return None

    asked = []
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=root.parent)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/root"
        allow(service, url)
        assert api.validate(reading(f"{url}/a.csv"))["variables"] == api.validate()["variables"]
        for tail in ("-2/private.csv", "/../root-2/private.csv", "/%2e%2e/root-2/x", "/moved.csv"):
            assert api.faults("/v1/jobs", api.spec(reading(url + tail)))
        server.shutdown()
    assert not [path for path in asked if "root-2" in path]


def test_a_job_keeps_the_files_of_its_glob_and_notices_a_change(api, root, train):
    job, steps = api.submit(reading("days/*.csv")), itertools.count()
    assert job["spec"]["data"]["train"] == [f"{root}/days/{day}.csv" for day in (1, 2)]
    train(job, must_leave=lambda: next(steps) == 20)
    (root / "days/3.csv").write_bytes(ratings_csv())
    (root / "days/2.csv").write_bytes(ratings_csv(999))
    assert "2.csv has changed since the checkpoint" in train(job)["error"]
    (root / "days/2.csv").write_bytes(ratings_csv())
    uploads = reading([api.upload(ratings_csv()) for _ in "12"])
    assert api.outcome(train(api.restore(job))) == api.outcome(train(api.submit(uploads)))


def test_a_glob_takes_each_file_once_and_no_hidden_one(api, root):
    (root / "days/latest.csv").symlink_to(root / "days/2.csv")
    (root / "days/again").symlink_to(root / "days")
    (root / "days/._1.csv").write_bytes(b"junk")
    for pattern in ("days/**/*.csv", "days/**", "d?ys/*.csv"):
        found = api.validate(reading(pattern))["spec"]["data"]["train"]
        assert found == [f"{root}/days/{day}.csv" for day in (1, 2)]


def test_a_job_is_tried_again_while_its_file_is_away(api, root, train):
    job = api.submit(reading("a.csv"))
    (root / "a.csv").rename(root / "away")
    assert train(job)["status"] == "queued"
    (root / "away").rename(root / "a.csv")
    assert train(job)["status"] == "succeeded"


def test_a_link_made_after_submitting_is_not_followed(api, root, train):
    job = api.submit(reading("a.csv"))
    (root / "link.csv").replace(root / "a.csv")
    assert "outside ROWWISE_DATA_ROOTS" in train(job)["error"]


@pytest.mark.parametrize("text", ["/a:/b, s3://c/d", "/a,/b,s3://c/d,", '["/a", "/b", "s3://c/d"]'])
def test_roots_are_listed_in_any_usual_way(monkeypatch, text):
    monkeypatch.setenv("ROWWISE_DATA_ROOTS", text)
    assert Config.load().data_roots == ("/a", "/b", "s3://c/d")
