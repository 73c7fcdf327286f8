from pathlib import Path

from rowwise_tasks.spec.data import Data
from rowwise_tasks.spec.job import OPTIMIZERS, Embedding, Training

ROOT = Path(__file__).parents[1]


def test_the_reference_names_every_field_and_optimizer():
    page = (ROOT / "docs/jobs.md").read_text()
    sections = {"data": Data, "embedding": Embedding, "training": Training}
    fields = [f"`{name}.{field}" for name, kind in sections.items() for field in kind.model_fields]
    assert [name for name in (*fields, *(f"`{t}`" for t in OPTIMIZERS)) if name not in page] == []
