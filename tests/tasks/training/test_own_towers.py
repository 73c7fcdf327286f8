"""Towers are part of a family's contract, so a family from another package may have them."""

from dataclasses import dataclass
from importlib.metadata import EntryPoint
from typing import ClassVar

import pytest

from rowwise import ModelFamily
from rowwise.families import registry
from rowwise.families.deepfm import DeepFm
from tests.shop import as_csv, items_of, purchases, shop_spec


@dataclass(frozen=True, kw_only=True)
class Projected(ModelFamily):
    """It has no biases, and its vectors are narrower than its tables."""

    needs_sides: ClassVar[bool] = True

    def variables(self, widths, numeric):
        return {"project/kernel": (widths[0], 5)}

    def tower(self, ops, weights, inputs, side):
        vectors = ops.matmul(inputs.embeddings, weights["project/kernel"])
        return vectors, ops.zeros_like(vectors[:, :1])


@pytest.fixture
def installed(monkeypatch):
    entry = EntryPoint("projected", "unused:Projected", registry.GROUP)
    monkeypatch.setattr(registry, "_installed", lambda: [entry])
    monkeypatch.setattr(EntryPoint, "load", lambda _: Projected)


def test_a_family_with_towers_of_its_own_trains_for_retrieval_and_lists(api, train, installed):
    held_out, rows = purchases()[:80], purchases()[80:]
    patch = {"model": {"type": "projected"}, "data": {"validation": api.upload(as_csv(held_out))}}
    job = train(api.post(shop_spec(api, rows, patch)))
    assert job["best_metrics"]["ndcg_at_10"] > 1.5 * job["baseline_metrics"]["ndcg_at_10"]
    (listed,) = api.recommend(job, [{"user": "001"}])
    assert len(listed) == 10 and not items_of(rows, "001") & {each["id"] for each in listed}
    scores = api.predict(job, [{"user": "001", "item": each["id"]} for each in listed])
    assert scores == pytest.approx([each["score"] for each in listed], abs=1e-5)


def test_a_subclass_with_a_score_of_its_own_inherits_no_towers():
    assert DeepFm.__base__.has_towers and not DeepFm.has_towers
