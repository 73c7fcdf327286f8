"""The manual against the code: its reference, links, paths, messages and specs."""

import ast
import dataclasses
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
from pydantic import BaseModel

import rowwise
from docs import reference
from rowwise.families.registry import family_named, family_names
from rowwise.tpu.support import SPARSECORE
from rowwise_app.api.views import Request
from rowwise_app.cli import spec_file
from rowwise_tasks.spec.fields import Section
from rowwise_tasks.spec.job import OPTIMIZERS, JobSpec, Tpu
from rowwise_tasks.sweeps.validation import SweepRequest

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", *MANUAL]
REFERENCE = reference.PAGE.read_text()
PACKAGES = ("app", "migrations", "plugin", "tasks")
FOLDERS = (*PACKAGES, ".ci", ".github", "benchmarks", "docs", "examples", "tests")


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def section(heading):
    """The reference's text under a heading, up to the next heading."""
    found = re.search(rf"(?ms)^#+ {re.escape(heading)}\n(.*?)(?=^#+ |\Z)", REFERENCE)
    assert found, f"The reference has no heading {heading}."
    return found[1]


def test_the_reference_is_that_of_the_code():
    assert reference.page() == REFERENCE, "Run make docs."


def models_within(annotation, path):
    """Each pydantic model in a type, at any depth, with each path that leads to it."""
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        yield annotation, path
        for name, field in annotation.model_fields.items():
            yield from models_within(field.annotation, f"{path}{name}.")
    elif getattr(annotation, "__origin__", None) is dict:
        yield from models_within(get_args(annotation)[1], f"{path}<name>.")
    else:
        for inner in get_args(annotation):
            yield from models_within(inner, path)


def subclasses(kind):
    return {x for child in kind.__subclasses__() for x in (child, *subclasses(child))}


def test_the_reference_has_every_field_of_specs_and_requests():
    tables = [set(re.findall(r"(?m)^\| `(\S+)` \|", x)) for x in REFERENCE.split("\n#")]
    roots = {JobSpec, *subclasses(Section), *subclasses(Request)}
    paths = {}
    for root in roots:
        for model, path in models_within(root, ""):
            paths.setdefault(model, set()).add(path)
    assert "optimizer.<name>.schedule." in set().union(*paths.values())
    assert SweepRequest in paths
    missing = [
        model.__name__
        for model, places in paths.items()
        if not any({at + x for x in model.model_fields} <= rows for at in places for rows in tables)
    ]
    assert missing == []


def test_the_reference_has_every_argument_of_models_and_optimizers():
    models = section("Model arguments")
    for name in family_names():
        for field in dataclasses.fields(family_named(name)):
            assert re.search(rf"\| (Any|`{name}`) \| `{field.name}` \|", models), (name, field.name)
    groups = [section("Sparse update rules"), section("Other optimizers")]
    for name, kind in OPTIMIZERS.items():
        (group,) = (x for x in groups if f"| `{name}` |" in x)
        text = group.partition("|")[0] + re.search(rf"\| `{name}` \|.*", group)[0]
        assert {x.name for x in dataclasses.fields(kind)} <= set(re.findall(r"`(\w+)", text)), name


@pytest.mark.parametrize("name", rowwise.__all__)
def test_the_reference_explains_every_argument_of_the_plugin(name):
    public = {name: getattr(rowwise, name)}
    if inspect.ismodule(module := public[name]):
        public = {f"{name}.{inner}": getattr(module, inner) for inner in module.__all__}
    shared = section("Arguments of every update rule") if name.endswith("Parameters") else ""
    for title, thing in public.items():
        explained = re.findall(
            r"(?m)^\| `\**(\w+)` \|.*\| \S.* \|$", section(f"`{title}`") + shared
        )
        taken = inspect.signature(thing.__init__ if inspect.isclass(thing) else thing).parameters
        assert set(taken) - {"self", *explained} == set(), "Explain these in the docstring."


def test_the_site_builds_with_no_broken_link_and_can_be_searched(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    entries = json.loads((tmp_path / "search/search_index.json").read_text())["docs"]
    assert {x["location"].partition("#")[0] for x in entries} == {f"{x.stem}.html" for x in MANUAL}
    assert any("max_sequence_length" in x["text"] for x in entries)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_also_leads_somewhere_on_github(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings], name


def test_each_source_path_in_the_manual_exists():
    """A page may leave out the folders above a path, as in `store/jobs.py`."""
    found = (x for top in FOLDERS for x in (ROOT / top).rglob("*"))
    files = [x.relative_to(ROOT) for x in found if x.is_file() and x.suffix != ".pyc"]
    tree = {f"/{path}" for file in files for path in (file, *file.parents)}
    not_in_the_repository = {
        "builders/",
        "output/",
        "cache/",
        "catalog/",
        "compiled/",
        "encoder/",
        "trees/",
        "weights/",
    }
    named = {
        path
        for page in PAGES
        if page != reference.PAGE
        for path in re.findall(r"`([\w.][\w./-]*)`", prose(page))
        if path.endswith((".py", "/")) or path.startswith(tuple(f"{x}/" for x in FOLDERS))
    }
    assert len(named) > 50
    missing = {path for path in named if not any(x.endswith(f"/{path.rstrip('/')}") for x in tree)}
    assert missing - not_in_the_repository == set()


def test_each_message_in_troubleshooting_is_in_the_code():
    texts = [
        node.value
        for package in PACKAGES
        for file in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    messages = re.findall(r"(?m)^\| `([^`]+)` \|", (ROOT / "docs/troubleshooting.md").read_text())
    assert len(messages) > 10
    parts = {part.strip() for message in messages for part in message.split("…")}
    gone = [part for part in parts if not any(part in text for text in texts)]
    assert gone == [], "Quote the new wording in docs/troubleshooting.md."


def test_each_spec_in_the_manual_is_valid(api, tmp_path):
    rows = (f"{n % 7},{n % 5},{n % 3},{n},{n},a|b,{n % 2},{n},de,pc,{n}" for n in range(40))
    data = api.upload(
        "\n".join(
            [
                "userId,movieId,rating,age,year,genres,clicked,seconds,country,device,timestamp",
                *rows,
            ]
        ).encode()
    )
    sides = {
        "items": b"movieId,genres,year\n0,a|b,1990\n1,b,2000",
        "users": b"userId,age\n0,9\n1,8",
    }
    texts = [
        x for page in PAGES for x in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)
    ]
    assert len(texts) > 3
    for text in texts:
        (tmp_path / "spec.yaml").write_text(text)
        spec = spec_file.read(tmp_path / "spec.yaml")
        if "data" in spec:
            ids = (
                {} if "user" in spec["data"] else {"embedding": {"columns": ["userId", "movieId"]}}
            )
            files = {side: api.upload(sides[side]) for side in sides.keys() & spec["data"].keys()}
            spec = ids | spec | {"data": spec["data"] | files | {"train": data}}
        else:
            spec = api.spec({"data": {"label": "liked", "task": "binary"}}, spec)
        api.call("POST", "/v1/jobs/validate", 200, json=spec)


def test_the_example_sweep_is_accepted(api):
    request = spec_file.read(ROOT / "examples/movie-sweep.yaml")
    for split, first in {"train": 0, "validation": 40}.items():
        rows = (f"{n % 7},{n % 5},{n % 3}" for n in range(first, first + 40))
        table = "\n".join(["userId,movieId,rating", *rows])
        request["spec"]["data"][split] = api.upload(table.encode())
    sweep = api.call("POST", "/v1/sweeps", 202, json=request)
    api.call("POST", f"/v1/sweeps/{sweep['id']}/cancel", 200)


def test_the_manual_prints_what_sparsecore_supports():
    page = (ROOT / "docs/accelerators.md").read_text()
    rows = [
        f"| `{name}` | {', '.join(f'`{x}`' for x in ('learning_rate', *rule.arguments))} |\n"
        for name, rule in SPARSECORE.items()
    ]
    assert "|---|---|\n" + "".join(rows) + "\n" in page
    assert [field for field in Tpu.model_fields if f"`{field}`" not in page] == []
