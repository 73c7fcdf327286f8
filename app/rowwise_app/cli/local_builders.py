"""Lets a command's own service train a Keras model whose builder is a local file."""

import hashlib
import os
import re
from pathlib import Path

from rowwise.families.keras_model.builders import FOLDER_VARIABLE
from rowwise_app.client import Json
from rowwise_tasks.config import Config
from rowwise_tasks.errors import Refusal


def enable(config: Config) -> Config:
    """Let this process and its children find the builders that `install` has kept."""
    folder = (config.builders or config.folder / "builders").expanduser().absolute()
    os.environ[FOLDER_VARIABLE] = str(folder)
    return config.model_copy(update={"builders": folder})


def install(config: Config, file: Path, spec: Json) -> Json:
    """Keep a copy of a builder's file, and return the spec with that as its model's builder.

    The copy's name has a hash of its code, so that a later edit changes no earlier job.
    """
    if config.url:
        raise Refusal(
            "--builder works only with a command's own service, as no code is ever uploaded. Unset "
            "ROWWISE_URL, or have the operator install the builder and name it in model.builder."
        )
    model = spec.get("model") or {}
    if not isinstance(model, dict) or model.get("type", "keras") != "keras":
        raise Refusal("--builder needs model.type to be 'keras'. Set that, or remove the model.")
    code, folder = file.read_bytes(), enable(config).builders
    assert folder
    name = (
        f"{re.sub(r'[^A-Za-z0-9_]', '_', file.stem)[:60]}-{hashlib.sha256(code).hexdigest()[:12]}"
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.py").write_bytes(code)
    return spec | {"model": model | {"type": "keras", "builder": name}}
