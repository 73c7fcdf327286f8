"""Which local files a spec's globs upload."""

from pathlib import Path

import pytest

from rowwise_app.cli.uploads import Uploads
from rowwise_tasks.data.roots import Roots
from rowwise_tasks.errors import Refusal

FILES = [
    "out/a.parquet",
    "out/day/b.parquet",
    "out/_SUCCESS",
    "out/.c.parquet",
    "out/.staging/d.parquet",
    "out/_temporary/e.parquet",
    "out/day/_temporary/0/f.parquet",
]


@pytest.fixture
def folder(tmp_path):
    """Spark's output, inside a folder whose own name a wildcard would skip."""
    for name in FILES:
        (path := tmp_path / "_temporary" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    return tmp_path / "_temporary"


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("out/**/*.parquet", ["a.parquet", "b.parquet"]),
        ("out/**", ["a.parquet", "b.parquet"]),
        ("out/*/*.parquet", ["b.parquet"]),
        ("out/_temporary/*.parquet", ["e.parquet"]),
        ("out/.*/*.parquet", ["d.parquet"]),
        ("out/**/.*.parquet", [".c.parquet"]),
    ],
)
def test_a_glob_skips_markers_and_hidden_folders_as_the_services_does(
    api, folder, pattern, expected
):
    for source in (pattern, f"{folder}/{pattern}"):
        ids = Uploads(api.client, folder).resolve(source)
        names = {dataset["id"]: dataset["name"] for dataset in api.client.datasets()}
        assert [names[id_] for id_ in ids] == sorted(names.values()) == expected
    assert [Path(match).name for match in Roots([str(folder)]).expand(pattern)] == expected


def test_a_glob_that_matches_only_skipped_files_is_refused(api, folder):
    with pytest.raises(Refusal, match="Cannot read"):
        Uploads(api.client, folder).resolve("out/**/f.parquet")


def test_a_glob_does_not_upload_a_file_again_through_a_linked_folder(api, folder):
    (folder / "out/latest").symlink_to("day")
    assert len(Uploads(api.client, folder).resolve("out/**/*.parquet")) == 2


def test_an_upload_is_found_by_a_path_in_the_home_folder(api, folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    assert api.client.upload("~/out/a.parquet") == api.client.find_upload("~/out/a.parquet")
