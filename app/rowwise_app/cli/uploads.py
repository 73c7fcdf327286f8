"""Uploads the local files that a spec names."""

import glob
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from rowwise_app.client import ApiError, Client, Json
from rowwise_tasks.data import folders
from rowwise_tasks.errors import Refusal


class Uploads:
    """A file that the service has is not sent again. If the block is refused, the others go."""

    def __init__(self, client: Client, folder: Path) -> None:
        self._client, self._folder = client, folder
        self._ids: dict[Path, str] = {}
        self._made: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, ApiError | Refusal):
            self.take_back()

    def take_back(self) -> None:
        for dataset_id in self._made:
            with suppress(ApiError):
                self._client.delete_dataset(dataset_id)

    def into(self, spec: Json) -> Json:
        """The spec, with a data set's id in place of each file."""
        if not isinstance(data := spec.get("data"), dict):
            return spec
        splits = {
            key: self.resolve(data[key]) for key in ("train", "validation", "test") if key in data
        }
        return spec | {"data": data | splits}

    def resolve(self, source: Any) -> Any:
        if isinstance(source, list):
            found = map(self.resolve, source)
            return [one for each in found for one in (each if isinstance(each, list) else [each])]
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
        if matches := sorted(glob.glob(str(given), root_dir=folder, recursive=True)):  # noqa: PTH207
            data = (
                x for x in matches if not folders.is_passed_over(Path(x).parts[-1:], given.name)
            )
            return [self._upload(folder / match) for match in data if (folder / match).is_file()]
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
