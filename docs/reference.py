"""Writes `reference.md` from the code's schemas and docstrings. `make docs` runs it."""

import ast
import dataclasses
import inspect
import json
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from typer.main import get_command

import rowwise
from rowwise.families.base import ModelFamily
from rowwise.inference.trained import TrainedModel
from rowwise.settings.checks import Settings
from rowwise.settings.parameters import PARAMETERS, Parameters
from rowwise_app import client
from rowwise_app.api import auth, roles
from rowwise_app.api.application import create_app
from rowwise_app.cli.commands import app
from rowwise_tasks.config import Config
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.spec.job import OPTIMIZERS, JobSpec
from rowwise_tasks.spec.json_schema import arguments_of, families

PAGE = Path(__file__).with_suffix(".md")
Row = tuple[str, ...]
Schema = dict[str, Any]

_MEMBERS = {
    "CompositeOptimizer": ("summary", "get_slot"),
    "DropStaleGradientOptimizer": ("read_step", "admit"),
    "EmbeddingCollection": ("call", "get_table"),
    "ModelFamily": (
        *("variables", "score", "tower", "tower_variables"),
        *("table_stddev", "first_value"),
    ),
    "TrainedModel": (
        *("predict", "recommend", "similar", "build_index", "user_vectors", "item_vectors"),
        *("export_vectors", "export_saved_model"),
    ),
}
"""The public methods. These classes have others, which only Keras and the service call."""
_FORMAT_FLAGS = (
    *("--type", "--compression", "--delimiter", "--quotes", "--sheet", "--columns"),
    *("--skip-rows", "--encoding", "--decimal", "--missing"),
)
_JSON_TYPES = {"string": "text", "boolean": "boolean", "null": ""}


# Markdown


def _table(headings: Row, rows: Iterable[Row]) -> str:
    def cell(text: str) -> str:
        # GitHub and MkDocs escape a bar differently inside backticks, but agree on HTML.
        text = re.sub(
            "`([^`]*)`", lambda x: f"<code>{x[1]}</code>" if "|" in x[1] else x[0], text
        ).replace("|", "&#124;")
        return " ".join(text.split())

    if not (rows := list(rows)):
        return ""
    lines = [headings, ("---",) * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(cell, line))} |" for line in lines)


def _code(values: Iterable[Any]) -> str:
    return ", ".join(f"`{x if isinstance(x, str) else json.dumps(x)}`" for x in values)


def _link(text: str, heading: str) -> str:
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[{text}](#{anchor})"


# Docstrings


class Docstring(NamedTuple):
    """A Google-style docstring: its opening text, and the body of each section by its title."""

    text: str
    sections: dict[str, str]

    @classmethod
    def of(cls, thing: Any) -> "Docstring":
        titles = "Args|Attributes|Returns|Yields|Raises|Examples?"
        written = inspect.cleandoc(thing.__doc__ or "")
        if written.startswith(f"{thing.__name__}("):  # A dataclass makes this up if it has none.
            written = ""
        text, *parts = re.split(rf"(?m)^({titles}):\n", written)
        sections = {}
        for title, part in zip(parts[::2], parts[1::2], strict=True):
            body, *after = re.split(r"\n(?=\S)", "\n" + part, maxsplit=1)
            sections[title] = textwrap.dedent(body).strip()
            text = "\n\n".join([text.strip(), *after])
        return cls(text.strip(), sections)

    def entries(self, *titles: str) -> dict[str, str]:
        """Return the `name: meaning` entries of these sections. Several names may share one."""
        found = {}
        for title in titles:
            for entry in re.split(r"\n(?=\S)", self.sections.get(title, "")):
                names, _, meaning = entry.partition(":")
                found |= {x.strip(" *"): " ".join(meaning.split()) for x in names.split(",") if x}
        return found


@cache
def _meanings(thing: Any) -> dict[str, str]:
    """Return what each argument means, from the docstrings of a function, or a class and bases."""
    if not inspect.isclass(thing):
        return Docstring.of(thing).entries("Args")
    found = {}
    for base in reversed(thing.__mro__):
        if not base.__module__.startswith("rowwise"):
            continue
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
        for field, following in pairwise(definition.body):
            if isinstance(field, ast.AnnAssign) and isinstance(following, ast.Expr):
                found[ast.unparse(field.target)] = ast.literal_eval(following.value)
        found |= Docstring.of(base).entries("Attributes", "Args") | _meanings(base.__init__)
    return found


class _Named(str):
    """A default that is shown by its name, since a function's repr is no Python."""

    __repr__ = str.__str__


def _parameters(thing: Any) -> list[inspect.Parameter]:
    function = thing.__init__ if inspect.isclass(thing) else thing
    return [
        x.replace(
            annotation=x.empty,
            default=_Named(x.default.__name__) if inspect.isroutine(x.default) else x.default,
        )
        for x in inspect.signature(function).parameters.values()
        if x.name != "self"
    ]


def _arguments(thing: Any, omit: Iterable[str] = ()) -> str:
    meanings = _meanings(thing)
    rows = (
        (
            f"`{x}`" if x.default is x.empty else f"`{x.name}`",
            "" if x.default is x.empty else f"`{x.default!r}`",
            meanings[x.name],
        )
        for x in _parameters(thing)
        if x.name in meanings and x.name not in omit
    )
    return _table(("Argument", "Default", "Meaning"), rows)


def _python(heading: str, thing: Callable[..., Any], omit: Iterable[str] = ()) -> Iterator[str]:
    """Describe a class or function: its signature, text, arguments and example."""
    docstring = Docstring.of(thing)
    signature = f"{thing.__name__}{inspect.Signature(_parameters(thing))}"
    yield heading
    yield f"```text\n{textwrap.fill(signature, 88, subsequent_indent='    ')}\n```"
    yield docstring.text
    yield _arguments(thing, omit)
    taken = {x.name for x in _parameters(thing)}
    others = [(f"`{x}`", y) for x, y in docstring.entries("Attributes").items() if x not in taken]
    yield _table(("Attribute", "Meaning"), others)
    for title, body in docstring.sections.items():
        if title in ("Returns", "Yields"):
            yield f"**{title}:** {' '.join(body.split())}"
        elif title == "Raises":
            yield _table(
                ("Raises", "When"), ((f"`{x}`", y) for x, y in docstring.entries(title).items())
            )
        elif title.startswith("Example"):
            for paragraph in body.split("\n\n"):
                code = re.search("(?ms)^>>>.*", paragraph)
                yield paragraph[: code.start()].strip() if code else paragraph
                yield f"```python-console\n{code[0]}\n```" if code else ""


# JSON schemas


def _map_values(schema: Schema) -> Schema | None:
    """Return the schema of a map's values. A map whose keys have a pattern keeps it elsewhere."""
    found = (*schema.get("patternProperties", {}).values(), schema.get("additionalProperties"))
    return next((x for x in found if isinstance(x, dict)), None)


def _referred(schema: Schema, path: str) -> Iterator[tuple[str, str]]:
    """Yield the name and the path of each object that a field can hold."""
    if "$ref" in schema:
        yield schema["$ref"].rpartition("/")[2], path
    if values := _map_values(schema):
        yield from _referred(values, f"{path}.<name>")
    for inner in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), schema.get("items")):
        yield from _referred(inner, path) if inner else ()


class Objects:
    """Writes a table of fields for each kind of JSON object, once, however many fields hold one."""

    def __init__(self, definitions: Mapping[str, Schema]) -> None:
        self._definitions = definitions
        self._headings: dict[str, str] = {}

    def describe(self, name: str, heading: str, prefix: str = "") -> Iterator[str]:
        """Describe an object and all those within it, each at the shortest path that has it."""
        if name in self._headings:
            return
        self._headings[name] = heading
        paths, unvisited = {name: ""}, [name]
        while unvisited:
            outer = unvisited.pop(0)
            for field, schema in self._definitions[outer]["properties"].items():
                for inner, path in _referred(schema, f"{paths[outer]}.{field}".lstrip(".")):
                    if inner not in self._headings:
                        paths[inner], self._headings[inner] = path, f"{prefix}`{path}`"
                        unvisited.append(inner)
        order = ["", *self._definitions[name]["properties"]]
        for each in sorted(paths, key=lambda x: order.index(paths[x].partition(".")[0])):
            yield f"### {self._headings[each]}"
            rows = self._fields(self._definitions[each], paths[each])
            yield _table(("Field", "Type", "Default", "Meaning"), rows)

    def link(self, name: str, text: str) -> str:
        return _link(text, self._headings[name])

    def _fields(self, definition: Schema, path: str) -> Iterator[Row]:
        for name, field in definition["properties"].items():
            default = field.get("default")
            shown = "" if default is None or isinstance(default, dict | list) else _code([default])
            yield (
                f"`{f'{path}.{name}'.lstrip('.')}`",
                self._type(field),
                "Required" if name in definition.get("required", ()) else shown,
                field.get("description", ""),
            )

    def _type(self, schema: Schema) -> str:
        if "$ref" in schema:
            return self.link(schema["$ref"].rpartition("/")[2], "object")
        if branches := schema.get("anyOf") or schema.get("oneOf"):
            kinds = list(dict.fromkeys(filter(None, map(self._type, branches))))
            if len(kinds) > 1 and kinds[-1] == f"list of {' or '.join(kinds[:-1])}":
                kinds[-1] = "a list of those"
            return " or ".join(kinds)
        if 0 < len(schema.get("enum", ())) <= 8:
            return _code(schema["enum"])
        if schema.get("items"):
            return f"list of {self._type(schema['items'])}"
        if values := _map_values(schema):
            return f"map of {self._type(values)}"
        kind = {"array": "list"}.get(schema.get("type"), schema.get("type", "any"))
        return _JSON_TYPES.get(kind, kind)


# The page's sections


def _spec(objects: Objects) -> Iterator[str]:
    yield (
        "These are the fields of a [job's spec](jobs.md). `<name>` stands for a key of your choice."
        " A [warm start](nightly.md#what-a-warm-start-inherits) may omit required fields."
    )
    yield from objects.describe("JobSpec", "The top level")


def _model_arguments() -> Iterator[str]:
    yield "Put these beside `model.type`. [Choosing a model](models.md) explains the families."
    rows = (
        (
            f"`{name}`",
            f"`{key}`",
            _code([x["default"]] if x.get("default") is not None else []),
            _meanings(family).get(key, x["description"]),
        )
        for name, family in {"*": ModelFamily, **families()}.items()
        for key, x in arguments_of(family).items()
        if family is ModelFamily or key not in arguments_of(ModelFamily)
    )
    yield _table(("`type`", "Argument", "Default", "Meaning"), rows).replace("| `*` |", "| Any |")


def _with_defaults(kind: type[Settings]) -> list[str]:
    return [
        f"{key}={json.dumps(x['default'])}" if x.get("default") is not None else key
        for key, x in arguments_of(kind).items()
    ]


def _optimizer_arguments() -> Iterator[str]:
    yield (
        "Put these beside an optimizer's `type`. Each is shown with its default, if it has one."
        " [Choosing optimizers](optimizers.md) compares the types."
    )
    classes = {name: kind.__name__ for name, kind in PARAMETERS.items()}
    classes |= {"sm3": "SM3", "yogi": "Yogi"}
    groups = {
        "Sparse update rules": list(PARAMETERS),
        "Other optimizers": [name for name in OPTIMIZERS if name not in PARAMETERS],
    }
    for title, names in groups.items():
        taken = {name: _with_defaults(OPTIMIZERS[name]) for name in names}
        keys = [arguments_of(OPTIMIZERS[name]) for name in names]
        shared = [x for x in keys[0] if all(x in each for each in keys)]
        rows = (
            (
                f"`{name}`",
                _code(x for x in taken[name] if x not in shared),
                _link(f"`{classes[name]}`", classes[name])
                if name in classes
                else f"`keras.optimizers.{OPTIMIZERS[name].__name__}`",
            )
            for name in names
        )
        yield f"### {title}"
        yield f"All of these take {_code(shared)}."
        yield _table(("`type`", "Further arguments, and defaults", "Explained under"), rows)


def _plugin() -> Iterator[str]:
    yield "Import these from `rowwise`. [The Keras plugin](plugin.md) shows them in use."
    public = {name: getattr(rowwise, name) for name in rowwise.__all__}
    rules = {name: x for name, x in public.items() if x in PARAMETERS.values()}
    for name, thing in (public | {"TrainedModel": TrainedModel}).items():
        if inspect.ismodule(thing):
            for inner in thing.__all__:
                yield from _python(f"### `{name}.{inner}`", getattr(thing, inner))
        elif thing is TrainedModel:  # Only load_model makes one, so its arguments are private.
            yield from (f"### `{name}`", Docstring.of(thing).text)
        elif name not in rules:
            yield from _python(f"### `{name}`", thing)
        for member in _MEMBERS.get(name, ()):
            yield from _python(f"#### `{name}.{member}`", getattr(thing, member))
    yield "### Arguments of every update rule"
    yield "Each of the following classes takes these arguments, besides its own."
    yield _arguments(Parameters)
    shared = [field.name for field in dataclasses.fields(Parameters)]
    for name, rule in rules.items():
        yield from _python(f"### `{name}`", rule, omit=shared)


def _subcommands(group: Any) -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from ((f"{name} {inner}", x) for inner, x in _subcommands(command))
        else:
            yield name, command


def _commands() -> Iterator[str]:
    yield "[Command line](commands.md) explains what these have in common."
    format_flags = {}
    for name, command in _subcommands(get_command(app)):
        usage, rows = [], {}
        for x in command.params:
            if x.param_type_name == "argument":
                usage.append(x.metavar or x.name.upper())
                rows |= {usage[-1]: (f"`{usage[-1]}`", x.help)} if x.help else {}
            else:
                rows[max(x.opts, key=len)] = _code([*x.opts, *x.secondary_opts]), x.help or ""
        formats = {flag: rows.pop(flag) for flag in _FORMAT_FLAGS if flag in rows}
        format_flags |= formats
        also = f" It also takes the {_link('format flags', 'Format flags')}." if formats else ""
        yield f"### `rowwise {name}`"
        yield f"```text\n{' '.join(['rowwise', name, *usage])}\n```"
        yield inspect.cleandoc(command.help) + also
        yield _table(("Argument or flag", "Meaning"), rows.values())
    yield "### Format flags"
    yield f"These set the keys of {_link('`data.format`', 'data.format')} for a command's file."
    yield _table(("Flag", "Meaning"), format_flags.values())


def _openapi() -> Schema:
    with TemporaryDirectory() as home:
        config = Config(home=Path(home), database_url=None, broker_url=None, api_token=None)
        return create_app(Service.open(config)).openapi()


def _routes(document: Schema, objects: Objects) -> Iterator[str]:
    rows, bodies = [], []
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            title = f"`{method.upper()} {path}`"
            query = (f"?{x['name']}" for x in route.get("parameters", ()) if x["in"] == "query")
            takes = [_code(query)]
            for content in route.get("requestBody", {}).get("content", {}).values():
                ((body, _),) = _referred(content["schema"], "")
                bodies += objects.describe(body, f"Body of {title}", prefix="A body's ")
                takes.append(objects.link(body, "A spec" if body == "JobSpec" else "A body"))
            status = min(route["responses"])
            role = "" if path in auth.OPEN_PATHS else f"`{roles.needed(method.upper(), path)}`"
            rows.append((title, role, ", ".join(filter(None, takes)), status, route["description"]))
    yield "[HTTP API](api.md) explains paging, errors and retries, and [Teams](teams.md) the roles."
    yield _table(("Route", "Role", "Takes", "Status", "What it does"), rows)
    yield from bodies


def _client() -> Iterator[str]:
    yield "Import these from `rowwise_app.client`. [Python client](client.md) shows them in use."
    for kind in (client.Client, client.ApiError):
        yield from _python(f"### `{kind.__name__}`", kind)
    for name, method in (x for part in client.Client.__mro__ for x in vars(part).items()):
        if not name.startswith("_") and callable(method):
            yield from _python(f"### `Client.{name}`", method)


def _settings() -> Iterator[str]:
    rows = (
        (
            f"`ROWWISE_{name.upper()}`",
            _code([field.default] if isinstance(field.default, int | float) else []),
            field.description,
        )
        for name, field in Config.model_fields.items()
    )
    yield "Settings are environment variables. Any other `ROWWISE_*` variable gets a warning."
    yield _table(("Variable", "Default", "Meaning"), rows)


def page() -> str:
    """Return the whole reference, as Markdown."""
    document, spec = _openapi(), JobSpec.model_json_schema()
    job_spec = spec | {"required": ["data"]}  # A user and an item can stand for `embedding`.
    objects = Objects(document["components"]["schemas"] | spec["$defs"] | {"JobSpec": job_spec})
    sections = {
        "Spec": _spec(objects),
        "Model arguments": _model_arguments(),
        "Optimizer arguments": _optimizer_arguments(),
        "Plugin": _plugin(),
        "Commands": _commands(),
        "Routes": _routes(document, objects),
        "Client": _client(),
        "Settings": _settings(),
    }
    parts = ["# Reference", "`make docs` writes this page from the code."]
    parts.append(" · ".join(_link(title, title) for title in sections))
    for title, section in sections.items():
        parts += [f"## {title}", *section]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
