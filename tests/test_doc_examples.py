import re
from pathlib import Path

import pytest

from tests.conftest import BACKEND

ROOT = Path(__file__).parents[1]
FENCE = 'python(?: title="PyTorch only")?' if BACKEND == "torch" else "python"
PAGES = {
    page.name: examples
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if (examples := re.findall(rf"```{FENCE}\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in PAGES[page]:
        exec(code, names)
    assert type(names["optimizer"]).__module__.startswith("rowwise.")
