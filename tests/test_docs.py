import re
from pathlib import Path

import pytest

from rowwise_tasks.spec.job import OPTIMIZERS, Data, Embedding, Training

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    pytest.param(code, id=page.name)
    for page in PAGES
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_a_python_example_runs(code):
    names = {}
    exec(code, names)
    assert names["model"].optimizer is names["optimizer"]


def test_the_reference_names_every_field_and_optimizer():
    page = (ROOT / "docs/jobs.md").read_text()
    sections = {"data": Data, "embedding": Embedding, "training": Training}
    fields = [f"`{name}.{field}" for name, kind in sections.items() for field in kind.model_fields]
    assert [name for name in (*fields, *(f"`{t}`" for t in OPTIMIZERS)) if name not in page] == []
