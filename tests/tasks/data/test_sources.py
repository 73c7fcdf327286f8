"""Files under the data roots, and all that lies outside them."""

import io
import itertools
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rowwise_tasks.config import Config
from rowwise_tasks.data.roots import Roots
from rowwise_tasks.data.sources import File
from rowwise_tasks.errors import Refusal
from rowwise_tasks.store import jobs
from rowwise_tasks.worker.declining import declines
from rowwise_tasks.worker.heartbeat import Heartbeat
from tests.ratings import ratings_csv
from tests.servers import s3_server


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


@pytest.mark.parametrize("source", ["pipe", "absent.csv", "absent*", "x" * 300])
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
    train(job, should_stop=lambda: next(steps) == 20)
    (root / "days/3.csv").write_bytes(ratings_csv())
    (root / "days/2.csv").write_bytes(ratings_csv(999))
    assert "2.csv has changed since the checkpoint" in train(job)["error"]
    (root / "days/2.csv").write_bytes(ratings_csv())
    uploads = reading([api.upload(ratings_csv()) for _ in "12"])
    assert api.outcome(train(api.restore(job))) == api.outcome(train(api.submit(uploads)))


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "zip"])
def test_a_file_is_checked_as_it_is_parsed_with_no_further_pass(
    api, root, train, monkeypatch, suffix
):
    def save(rows):
        pd.read_csv(io.BytesIO(ratings_csv(rows))).to_csv(root / f"b.{suffix}", index=False)

    def hash_and_then_change(*arguments):
        hashed.append(sha256(*arguments))
        save(999)
        return hashed[-1]

    save(998)
    hashed, sha256, job = [], File.sha256, api.submit(reading(f"b.{suffix}"))
    monkeypatch.setattr(File, "sha256", hash_and_then_change)
    assert "changed while it was read" in train(job)["error"]
    assert len(hashed) == 1


def test_a_part_that_is_emptied_as_it_is_read_is_not_passed_over(api, root, train, monkeypatch):
    def hash_and_then_empty(file, *arguments):
        found = sha256(file, *arguments)
        if file.name.endswith("2.csv"):
            (root / "days/2.csv").write_bytes(b"")
        return found

    sha256, job = File.sha256, api.submit(reading("days/*.csv"))
    monkeypatch.setattr(File, "sha256", hash_and_then_empty)
    assert "2.csv changed while it was read" in train(job)["error"]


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


NAMES = ["a", "b", "c", "in", "f.csv", "..", "."]
PATHS = st.lists(st.sampled_from(NAMES), min_size=1, max_size=4).map("/".join)
TARGETS = PATHS | st.sampled_from(["{}/out", "{}/out/f.csv", "{}/root", "{}/root/in"])


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.dictionaries(st.sampled_from(["a", "b", "c", "in/a", "in/b", "../out/a"]), TARGETS),
    st.lists(st.lists(st.sampled_from([*NAMES, "*", "**"]), min_size=1, max_size=4), max_size=30),
)
@example({"a": "a", "b": "{}/out/f.csv"}, [["a", "..", "b"]])
@example({"a": "a", "b": "{}/out", "c": "a/../b"}, [["c", "f.csv"], ["c"], ["a", "..", "b", "*"]])
def test_no_folder_of_links_leads_a_source_outside(links, sources):
    with TemporaryDirectory() as top:
        for folder, content in (("root", "in"), ("root/in", "in"), ("out", "out"), (".", "out")):
            Path(top, folder).mkdir(exist_ok=True)
            Path(top, folder, "f.csv").write_text(content)
        for name, target in links.items():
            Path(top, "root", name).symlink_to(target.format(top))
        roots = Roots([f"{top}/root"])
        for source in map("/".join, sources):
            try:
                places = list(map(roots.place, roots.expand(source)))
            except Refusal:
                path = Path(top, "root", source)
                assert not (path.is_file() and path.read_text() == "in"), source
            else:
                assert {Path(place).read_text() for place in places} == {"in"}, source


def test_a_folder_of_parts_is_one_set_with_its_partitions_as_columns(api, root, encode):
    frame = pd.read_csv(io.BytesIO(ratings_csv()))
    frame["day"] = [[3, 4, None][index % 3] for index in range(len(frame))]
    pa.parquet.write_to_dataset(pa.table(frame.astype({"day": "Int64"})), root / "out", ["day"])
    for name in ("_SUCCESS", "._SUCCESS.crc", "day=3/.part.crc", "_temporary/0/part.parquet"):
        (root / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "out" / name).write_bytes(b"junk")
    (root / "out/day=4/empty.csv").write_text(",".join(frame.columns[:-1]))
    for source in ("out", f"{root}/out/", "out/**"):
        answer = api.validate(
            reading(source), {"embedding": {"columns": ["day"], "embedding_dim": 4}}
        )
        assert "empty.csv has no rows, and is passed over" in answer["warnings"][0]
        encoder, train, validation, _ = encode(answer["spec"])
        assert len(train) + len(validation) == len(frame)
        assert [encoder.known_in("day")[x] for x in (0, 1)] == [b"3", b"4"]
        assert len(encoder.known_in("day")) == 2
    (root / "out/_delta_log").mkdir()
    assert "Delta table" in api.faults("/v1/jobs", api.spec(reading("out")))["/data/train"]


@pytest.mark.parametrize("takes_ranges", [False, True])
def test_a_server_with_or_without_ranges_serves_large_files_of_any_type(
    api, service, root, encode, takes_ranges
):
    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if not (takes_ranges and (asked := self.headers["Range"])):
                return super().do_GET()
            first, last = map(int, asked.removeprefix("bytes=").split("-"))
            content = Path(self.translate_path(self.path)).read_bytes()[first : last + 1]
            self.send_response(206)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return self.wfile.write(content)

    frame = pd.read_csv(io.BytesIO(ratings_csv()))
    frame["noise"] = [os.urandom(7_000_000 // len(frame)).hex() for _ in range(len(frame))]
    names = "big.csv", "big.parquet", "big.csv.zip"
    frame.to_csv(root / names[0])
    frame.to_parquet(root / names[1])
    frame.to_csv(root / names[2], compression={"method": "zip", "compression": 0})
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=root)) as server:
        server.handle_error = lambda *_: None  # A sample hangs up early.
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        allow(service, url := f"http://127.0.0.1:{server.server_port}")
        for name in names:
            _, train, validation, _ = encode(api.validate(reading(f"{url}/{name}"))["spec"])
            assert len(train) + len(validation) == len(frame)
        (root / ".big.csv").write_text("junk")
        assert api.validate(reading(f"{url}/*g.csv"))["spec"]["data"]["train"] == [f"{url}/big.csv"]
        server.shutdown()


@pytest.mark.long
def test_a_job_trains_on_a_bucket_by_either_scheme(api, service, train, monkeypatch):
    with s3_server(monkeypatch) as bucket:
        for key in ("logs/day=1/a.csv", "logs/day=2/a.csv"):
            bucket.pipe(f"data/{key}", ratings_csv())
        for key in ("logs/_SUCCESS", "logs/day=1/.a.csv", "private/a.csv"):
            bucket.pipe(f"data/{key}", b"junk")
        bucket.pipe(
            "data/logs/a.pq", pd.read_csv(io.BytesIO(ratings_csv()), dtype=str).to_parquet()
        )
        for scheme in ("s3", "s3a"):
            allow(service, root := f"{scheme}://data/logs")
            days = [f"{root}/day={day}/a.csv" for day in (1, 2)]
            assert api.validate(reading(f"{root}/*/*.csv"))["spec"]["data"]["train"] == days
            assert api.validate(reading(root))["spec"]["data"]["train"] == [f"{root}/a.pq", *days]
            faults = api.faults("/v1/jobs", api.spec(reading(f"{scheme}://data/*/a.csv")))
            assert "outside" in faults["/data/train"]
        job = train(api.submit(reading([f"{root}/a.pq", f"{root}/day=1"])))
    uploads = reading([api.upload(ratings_csv()) for _ in "12"])
    assert api.outcome(job) == api.outcome(train(api.submit(uploads)))


def test_a_url_glob_keeps_a_host_that_its_file_system_drops():
    class Hosted(MemoryFileSystem):
        protocol, store = "hosted", {}

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(urlsplit(path).path)

    fsspec.register_implementation("hosted", Hosted, clobber=True)
    Hosted().pipe("/logs/a.csv", b"a")
    root = "hosted://name:8020/logs"
    assert Roots([root]).expand(f"{root}/*.csv") == [f"{root}/a.csv"]


def test_a_worker_without_a_root_leaves_the_job_to_others(api, service, root, tmp_path):
    job = api.submit(reading(f"{root}/a.csv"))
    (empty := tmp_path / "not mounted").mkdir()
    assert not declines(service, job["id"], "worker_1")
    for roots in ([], [tmp_path / "root-2"], [empty]):
        allow(service, *roots)
        assert declines(service, job["id"], "worker_1")
    (warning,) = (x["message"] for x in api.list(job, "events") if x["kind"] == "warning")
    assert "has no data root for" in warning and api.get(job)["attempt"] == 0


def test_a_file_that_no_live_worker_finds_is_tried_after_pauses(api, service, root, train):
    job, peers = api.submit(reading("a.csv")), [Heartbeat(service, "cpu") for _ in "12"]
    (root / "a.csv").unlink()
    for peer in peers:
        peer.beat()
    assert [declines(service, job["id"], peer.id) for peer in peers] == [True, False]
    assert train(job)["status"] == "queued"
    with service.database.write() as session:
        assert not jobs.take_unannounced(session, again_after=60, limit=16)
        assert jobs.take_unannounced(session, again_after=-1, limit=16)
