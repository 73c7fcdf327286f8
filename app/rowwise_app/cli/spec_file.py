"""A spec on disk, and the local files that it names."""

import copy
import glob
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from rowwise_app.client import ApiError, Client, Json
from rowwise_tasks.errors import Refusal


def read(path: Path) -> Json:
    try:
        if path.suffix.lower() in (".yaml", ".yml"):
            # YAML 1.2, in which 4e-6 is a number. A date is the text that it was typed as.
            document = YAML(typ="safe", pure=True).load(path.read_bytes())
            document = json.loads(json.dumps(document, default=str, allow_nan=False))
        else:
            document = json.loads(
                path.read_bytes(), object_pairs_hook=_without_repeats, parse_constant=_no_constant
            )
    except OSError as error:
        raise Refusal(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, TypeError, YAMLError) as error:
        raise Refusal(f"{path} is not a spec in JSON or, if named *.yaml, YAML: {error}") from None
    if not isinstance(document, dict):
        raise Refusal(f"{path} must hold an object, with at least data and embedding.")
    return document


def submit(client: Client, document: Json, folder: Path) -> Json:
    """Upload the files that the spec names, relative to `folder`, and submit it with their ids."""
    document = copy.deepcopy(document)
    uploaded: dict[Path, str] = {}

    def resolve(source: Any) -> Any:
        if isinstance(source, list):
            found = map(resolve, source)
            return [one for each in found for one in (each if isinstance(each, list) else [each])]
        if isinstance(source, dict) and isinstance(source.get("source"), str):
            found = resolve([source["source"]])
            return (
                [source | {"source": one} for one in found]
                if len(found) > 1
                else source | {"source": found[0]}
            )
        if not isinstance(source, str) or "://" in source:
            return source  # The service reads it, or names the fault along with any others.
        given = Path(source).expanduser()
        if (folder / given).exists():
            return upload(folder / given)
        if matches := sorted(glob.glob(str(given), root_dir=folder, recursive=True)):  # noqa: PTH207
            return [upload(folder / match) for match in matches if (folder / match).is_file()]
        if given.is_absolute() or (source.startswith("data_") and not given.suffix):
            return source
        return upload(folder / given)

    def upload(path: Path) -> str:
        if path not in uploaded:
            try:
                uploaded[path] = client.upload(path)["id"]
            except OSError as error:
                hint = "A spec's files are relative to the spec."
                raise Refusal(f"Cannot read {path}: {error.strerror}. {hint}") from None
            except ApiError as error:
                raise ApiError(f"{path} was not uploaded. {error}") from None
        return uploaded[path]

    try:
        if isinstance(data := document.get("data"), dict):
            data |= {
                key: resolve(data[key]) for key in ("train", "validation", "test") if key in data
            }
        return client.submit(document)
    except (ApiError, Refusal):
        for dataset_id in uploaded.values():
            with suppress(ApiError):
                client.delete_dataset(dataset_id)
        raise


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    keys = [key for key, _ in pairs]
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise ValueError(f"the key {repeated[0]!r} stands twice in one object. Keep one.")
    return dict(pairs)


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a number that JSON allows.")
