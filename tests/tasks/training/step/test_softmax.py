"""The sampled softmax, against a loop over a batch's queries."""

import numpy as np
import pytest
from keras import ops

from rowwise.encoding.bags import Bags, MultiValued, inputs_of
from rowwise.encoding.roles import Roles
from rowwise.families.architecture import Architecture, TableShape
from rowwise.families.factorization import Factorization
from rowwise.families.softmax import Sampling
from rowwise.families.tasks import RETRIEVAL
from rowwise.families.transformer import Transformer
from rowwise.inference.users import history_bags
from rowwise.settings.parameters import StochasticGradientDescentParameters
from rowwise_tasks.data.batches import Examples
from rowwise_tasks.data.cataloguing import bare_items
from rowwise_tasks.data.negatives import ItemSampler
from tests.tasks.training.kit import learner_for, values

COUNTS = np.array([0, 4, 9, 1, 0, 3, 2, 1, *[0] * 50])
ITEMS, USERS = [1, 2, 2, 5], [3, 4, 3, 1]
PASTS = [[2, 3, 5], [], [6], [7, 1]]
TABLES = {"i": TableShape(len(COUNTS), 4), "u": TableShape(9, 4)}


def stepped(model, examples):
    """Return a step's loss, its drawn negatives, and the weights before and after it."""
    keys = np.arange(6, dtype=np.int32)
    batch = ItemSampler(model, bare_items(COUNTS), COUNTS)(examples.take(np.arange(4), 6, keys))
    ids = (
        batch.ids.transposed().take(keys, [len(model.features)]).ids
        if model.history
        else batch.ids[:, -1]
    )
    learner = learner_for(model, StochasticGradientDescentParameters(0.5))
    before = values(learner.variables.weights)
    return learner.train(batch), ids.tolist(), before, values(learner.variables.weights)


def loss_of(query, item, drawn, table, masks):
    def term(x):
        return np.exp(query @ table[x]) / (4 * COUNTS[x] / COUNTS.sum() + 6 / 6)

    own = np.exp(query @ table[item]) if masks else term(item)
    others = sum(term(x) for x in ITEMS + drawn if x != item or not masks)
    return -np.log(own / (others + own * masks))


@pytest.mark.parametrize("masks", [False, True])
def test_uniform_negatives_join_the_batchs_and_repeats_may_be_masked(masks):
    sides = Roles("user", "item").sides(features := {"item": "i", "user": "u"}, {})
    model = Architecture(
        Factorization(), RETRIEVAL, TABLES, features, 0, sides, sampling=Sampling(1, masks)
    )
    examples = Examples(np.int32([ITEMS, USERS]), np.empty((0, 4), "f"), np.zeros(4, "f"))
    loss, drawn, before, _ = stepped(model, examples)
    users, items = before["tables/u/embeddings"], before["tables/i/embeddings"]
    each = [loss_of(users[u], i, drawn, items, masks) for u, i in zip(USERS, ITEMS, strict=True)]
    assert COUNTS[drawn].all() and loss == pytest.approx(np.mean(each), abs=1e-5)


def test_a_transformer_trains_each_position_as_it_would_serve_that_history_alone():
    features = inputs_of({"item": "i", "history": "i"}, {"history": MultiValued(None, None, 3)})
    family, sides = (
        Transformer(dropout=0, table_scale=30),
        Roles("user", "item").sides(features, {}),
    )
    model = Architecture(
        family,
        RETRIEVAL,
        {"i": TABLES["i"]},
        features,
        0,
        sides,
        {"history": 3},
        {},
        3,
        Sampling(1, True),
    )
    pasts = history_bags(
        np.int32([x for past in PASTS for x in past]), np.array(list(map(len, PASTS))), 3
    )
    bags = Bags.side_by_side([np.int32(ITEMS), pasts])
    loss, drawn, before, after = stepped(
        model, Examples(bags.lengths.T, np.empty((0, 4), "f"), np.zeros(4, "f"), bags=bags)
    )
    table, each = before["tables/i/embeddings"], []
    for item, past in zip(ITEMS, PASTS, strict=True):
        for position, wanted in enumerate([item, *past][:3]):
            rows = np.pad(earlier := past[position:], (0, 3 - len(earlier))).astype(int)
            inputs = {
                "embeddings": table[rows].reshape(1, -1),
                "presence": rows[None],
                "numeric": None,
            }
            query = np.asarray(model.tower(ops, before, sides[0], **inputs).vectors[0])
            each.append(loss_of(query, wanted, drawn, table, masks=True))
    assert len(each) == 9 and loss == pytest.approx(np.mean(each), abs=1e-5)
    moved = np.flatnonzero((after["tables/i/embeddings"] != table).any(axis=1))
    assert moved.tolist() == [1, 2, 3, 5, 6, 7]
