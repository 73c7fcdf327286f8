"""Writes `reference.md` from the code: make docs. A test holds the two together."""

import inspect
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from typer.main import get_command

from rowwise.settings.checks import Settings
from rowwise_app.api.application import create_app
from rowwise_app.cli.commands import app
from rowwise_app.client import Client
from rowwise_tasks.config import Config
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.spec.job import OPTIMIZERS
from rowwise_tasks.spec.json_schema import arguments_of, families, spec_schema

PAGE = Path(__file__).with_suffix(".md")
_FORMAT_FLAGS = (
    "--type --compression --delimiter --quotes --sheet --columns --skip-rows --encoding "
    "--decimal --missing"
)
Row = tuple[str, ...]


def _table(headings: Row, rows: Iterable[Row]) -> str:
    lines = [headings, ("---",) * len(headings), *rows]
    cells = ([" ".join(cell.split()).replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def _code(values: Iterable[Any]) -> str:
    return ", ".join(f"`{x if isinstance(x, str) else json.dumps(x)}`" for x in values)


def _fields(root: dict[str, Any], section: dict[str, Any], prefix: str) -> Iterator[Row]:
    for name, field in section["properties"].items():
        branches = [x for x in field.get("anyOf", [field]) if x.get("type") != "null"]
        inner, place = branches[0] if len(branches) == 1 else {}, prefix + name
        default = field.get("default")
        has_default = default is not None and not isinstance(default, dict | list)
        choices = (
            inner.get("enum", ()) if place not in ("model.type", "optimizer.<name>.type") else ()
        )
        meaning = field["description"] + f" One of {_code(choices)}." * bool(choices)
        yield f"`{place}`", _code([default] * has_default), meaning
        if isinstance(entries := inner.get("additionalProperties"), dict):
            inner, place = entries, f"{place}.<name>"
        if "$ref" in inner:
            yield from _fields(root, root["$defs"][inner["$ref"].rpartition("/")[2]], f"{place}.")


def _arguments(kinds: Mapping[str, type[Settings]]) -> Iterator[Row]:
    for name, kind in kinds.items():
        spelt = (
            f"{key}={json.dumps(x['default'])}" if x.get("default") is not None else key
            for key, x in arguments_of(kind).items()
        )
        yield f"`{name}`", _code(spelt)


def _routes() -> Iterator[Row]:
    with TemporaryDirectory() as home:
        config = Config(home=Path(home), database_url=None, broker_url=None, api_token=None)
        document = create_app(Service.open(config)).openapi()
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            takes = [f"?{x['name']}" for x in route.get("parameters", ()) if x["in"] == "query"]
            for content in route.get("requestBody", {}).get("content", {}).values():
                body = (
                    content["schema"]
                    .get("anyOf", [content["schema"]])[0]["$ref"]
                    .rpartition("/")[2]
                )
                fields = document["components"]["schemas"][body]["properties"]
                takes += ["<spec>"] if body == "JobSpec" else fields
            yield (
                f"`{method.upper()} {path}`",
                _code(takes),
                min(route["responses"]),
                route["description"],
            )


def _commands() -> Iterator[Row]:
    for name, command in get_command(app).commands.items():
        arguments = [x for x in command.params if x.param_type_name == "argument"]
        usage = " ".join([name, *(x.metavar or x.name.upper() for x in arguments)])
        flags = [
            max(x.secondary_opts or x.opts, key=len) for x in command.params if x not in arguments
        ]
        own = [flag for flag in flags if flag not in _FORMAT_FLAGS.split()]
        yield f"`{usage}`", _code(own) + ", the format's" * (own != flags), command.help


def _settings() -> Iterator[Row]:
    for name, field in Config.model_fields.items():
        default = [field.default] * isinstance(field.default, int | float)
        yield f"`ROWWISE_{name.upper()}`", _code(default), field.description


def _methods() -> Iterator[Row]:
    for name, method in vars(Client).items():
        if not name.startswith("_"):
            _, *parameters = inspect.signature(method).parameters.values()
            spelt = ", ".join(str(x.replace(annotation=x.empty)) for x in parameters)
            yield f"`{name}({spelt})`", inspect.getdoc(method)


def page() -> str:
    schema = spec_schema()
    sections = {
        "Spec": _table(("Field", "Default", "Meaning"), _fields(schema, schema, "")),
        "Model arguments": _table(("`type`", "Arguments"), _arguments(families())),
        "Optimizer arguments": _table(("`type`", "Arguments"), _arguments(OPTIMIZERS)),
        "Commands": _table(("`rowwise`", "Flags", "What it does"), _commands())
        + f"\n\nThe format's flags are {_code(_FORMAT_FLAGS.split())}.",
        "Routes": _table(("Route", "Takes", "Status", "What it does"), _routes()),
        "Client": _table(("Method", "What it does"), _methods()),
        "Settings": _table(("Variable", "Default", "Meaning"), _settings())
        + "\n\nAny other `ROWWISE_*` variable gets a warning.",
    }
    links = " · ".join(f"[{title}](#{title.lower().replace(' ', '-')})" for title in sections)
    parts = (f"## {title}\n\n{text}" for title, text in sections.items())
    return (
        "\n\n".join(["# Reference", "`make docs` writes this page from the code.", links, *parts])
        + "\n"
    )


if __name__ == "__main__":
    PAGE.write_text(page())
