"""Uploads the local files that a spec names."""

import copy
import glob
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from rowwise_app.client import ApiError, Client, Json
from rowwise_tasks.data import folders
from rowwise_tasks.errors import Refusal


class Uploads:
    """Replaces the local files in a spec with uploaded data sets.

    A file that the service already has is not sent again. As a context manager, it deletes its new
    uploads if the block ends in a refusal or an API error.

    Args:
        client: The service's client.
        folder: The folder that relative paths start from.
    """

    def __init__(self, client: Client, folder: Path) -> None:
        self._client, self._folder = client, folder
        self._ids: dict[Path, str] = {}
        self._made: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, ApiError | Refusal):
            self.delete_new()

    def delete_new(self) -> None:
        """Delete the data sets that this object uploaded, unless a job needs them."""
        for dataset_id in self._made:
            with suppress(ApiError):
                self._client.delete_dataset(dataset_id)

    def upload_sources(self, spec: Json) -> Json:
        """Upload a spec's files, and return the spec with a data set's id in place of each."""
        if not isinstance(data := spec.get("data"), dict):
            return spec
        splits = {
            key: self.resolve(data[key])
            for key in ("train", "validation", "test", "items", "users")
            if key in data
        }
        spec = copy.deepcopy(spec) | {"data": data | splits}
        with suppress(
            AttributeError, KeyError, TypeError
        ):  # The service names a malformed spec's faults.
            for table in spec["embedding"]["tables"].values():
                if "initial_vectors" in table:
                    table["initial_vectors"] = self.resolve(table["initial_vectors"])
        return spec

    def resolve(self, source: Any) -> Any:
        """Upload a source's local files, and return the source with their ids instead.

        A source is a file, a folder, a glob, an entry with a `source` key, or a list of these.
        URLs, ids and absolute paths that are not on this machine are left for the service.
        """
        if isinstance(source, list):
            resolved = map(self.resolve, source)
            return [
                one for each in resolved for one in (each if isinstance(each, list) else [each])
            ]
        if isinstance(source, dict) and isinstance(source.get("source"), str):
            entries = [source | {"source": one} for one in self.resolve([source["source"]])]
            return entries[0] if len(entries) == 1 else entries
        if not isinstance(source, str) or "://" in source:
            return source  # The service reads it, or names the fault along with any others.
        given, folder = Path(source).expanduser(), self._folder
        if (folder / given).is_dir():
            return list(map(self._upload, folders.files_in(folder / given)))
        if (folder / given).exists():
            return self._upload(folder / given)
        if matches := _matching_files(folder, given):
            return list(map(self._upload, matches))
        if given.is_absolute() or re.fullmatch("data_[0-9a-f]+", source):
            return source
        return self._upload(folder / given)

    def _upload(self, path: Path) -> str:
        if path not in self._ids:
            try:
                name = folders.partitioned_name(path.as_posix())
                dataset = self._client.find_upload(path, name) if path.is_file() else None
                if dataset is None:
                    dataset = self._client.upload(path, name)
                    self._made.append(dataset["id"])
            except OSError as error:
                hint = " A spec's files are relative to the spec." * (self._folder != Path())
                raise Refusal(f"Cannot read {path}: {error.strerror}.{hint}") from None
            except ApiError as error:
                raise ApiError(f"{path} was not uploaded. {error}", error.status) from None
            self._ids[path] = dataset["id"]
        return self._ids[path]


def _matching_files(folder: Path, pattern: Path) -> list[Path]:
    """Return the files that a glob matches, sorted by name.

    As in the service's globs, a wildcard skips hidden names and markers such as `_temporary` at
    any depth, while a name that the pattern spells out is taken. So it matches a part at a time.
    """
    paths = [folder]
    for part in (*pattern.parts, "*") if pattern.name == "**" else pattern.parts:
        if not glob.has_magic(part):
            paths = [path / part for path in paths]
            continue
        paths = [
            match
            for path in paths
            for match in path.glob(part)
            if not folders.is_passed_over(match.relative_to(path).parts, part)
        ]
    return sorted(filter(Path.is_file, set(paths)), key=str)
