"""Tables that share one variable."""

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import ops

import rowwise
from rowwise import CompositeOptimizer, EmbeddingCollection, FeatureConfig, TableConfig
from tests.plugin.kit import OPTIMIZERS, assert_close, gradients, state, value

TABLES = {
    "users": TableConfig("users", 7, 2),
    "items": TableConfig("items", 5, 2, "sqrtn"),
    "tags": TableConfig("tags", 4, 3, "sum"),
}
FEATURES = [
    FeatureConfig("user", TABLES["users"]),
    FeatureConfig("item", TABLES["items"]),
    FeatureConfig("liked", TABLES["items"]),
    FeatureConfig("seen", TABLES["items"], max_sequence_length=2),
    FeatureConfig("tags", TABLES["tags"]),
]
BAGS = {"user": (), "item": (), "liked": (3,), "seen": (3,), "tags": (3,)}
MATRIX = np.int32([[6, 0], [0, 4], [6, -1], [2, 2]])


def layer(features=FEATURES, stacked=True):
    made = EmbeddingCollection(features, stacked=stacked, name="embed")
    made.build()
    for name in {feature.table.name for feature in features}:
        table = made.get_table(name)
        table.assign(np.random.default_rng(len(name) + table.shape[0]).normal(size=table.shape))
    return made


@settings(max_examples=12)
@given(kind=st.sampled_from(sorted(OPTIMIZERS)), seed=st.integers(0, 99))
def test_a_stack_trains_as_separate_tables_do(kind, seed):
    results = []
    for embed in (layer(), layer(stacked=False)):
        rng, optimizer = np.random.default_rng(seed), OPTIMIZERS[kind](global_clipnorm=3.0)
        for _ in range(2):
            ids = {
                f.name: np.int32(rng.integers(-1, f.table.vocabulary_size, (6, *BAGS[f.name])))
                for f in FEATURES
            }
            weights = {"liked": rng.uniform(size=(6, 3)).astype("f")}

            def loss(embed=embed, ids=ids, weights=weights):
                return sum(ops.sum(ops.sin(x)) for x in embed(ids, weights=weights).values())

            optimizer.apply(gradients(loss, embed.weights), embed.weights)
        results.append([embed.get_table(name).numpy() for name in TABLES])
    assert_close(*results, atol=1e-5)


def test_only_tables_of_one_width_share_a_variable_and_each_has_its_own_initializer():
    assert {v.path: tuple(v.shape) for v in layer().weights} == {
        "embed/stack_2/embeddings": (12, 2),
        "embed/tags/embeddings": (4, 3),
    }
    tables = [TableConfig(start, 2, 1, initializer=start) for start in ("ones", "zeros")]
    (embed := EmbeddingCollection([FeatureConfig(t.name, t) for t in tables], stacked=True)).build()
    assert value(embed.weights[0]).ravel().tolist() == [1, 1, 0, 0]


def test_a_table_of_a_stack_is_read_and_assigned_but_is_no_variable():
    embed = layer()
    users, items = embed.get_table("users").numpy(), embed.get_table("items")
    items.assign(np.ones((5, 2)))
    assert (items.shape, items.rows, items.stack.path) == (
        (5, 2),
        slice(7, 12),
        "embed/stack_2/embeddings",
    )
    assert_close([items.stack, np.asarray(items)], [np.vstack([users, np.ones((5, 2))]), 1])
    with pytest.raises(ValueError, match=r"has the shape \(5, 2\), not \(4, 2\)"):
        items.assign(np.ones((4, 2)))
    with pytest.raises(AttributeError, match="trainable"):
        items.trainable = False
    with pytest.raises(ValueError, match="'items' is only a part of the variable"):
        CompositeOptimizer([(rowwise.SM3(), items)]).build(embed.weights)
    (optimizer := rowwise.SM3()).build(embed.weights)
    with pytest.raises(ValueError, match="'items' is only a part of the variable"):
        optimizer.get_slot(items, "accumulator_0")
    assert tuple(optimizer.get_slot(items.stack, "accumulator_0").shape) == (12,)


@pytest.mark.filterwarnings("error:The glob")
@pytest.mark.parametrize("globs", ["*/stack_2/*", ["*/users/*", "*/items/embeddings"]])
def test_globs_select_a_stack_by_its_own_path_or_by_all_its_tables(globs):
    embed = layer()
    optimizer = CompositeOptimizer([(rowwise.SM3(), globs), (rowwise.Yogi(), "*/tags/*")])
    optimizer.build(embed.weights)
    assert tuple(optimizer.get_slot(embed.weights[0], "accumulator_0").shape) == (12,)


def test_a_glob_for_only_some_tables_of_a_stack_is_refused():
    optimizer = CompositeOptimizer([(rowwise.SM3(), "*/users/*"), (rowwise.Yogi(), "*/items/*")])
    with pytest.raises(ValueError, match="stack_2/embeddings, but not embed/items/embeddings"):
        optimizer.build(layer().weights)


@pytest.mark.parametrize(
    "make",
    [
        lambda: rowwise.SM3(clipnorm=1.0),
        lambda: CompositeOptimizer([(rowwise.SM3(), "*")], clipnorm=1.0),
        lambda: CompositeOptimizer([(keras.optimizers.SGD(clipnorm=1.0), "*")]),
    ],
)
def test_a_limit_on_each_tables_norm_is_refused(make):
    with pytest.raises(ValueError, match="cannot clip each table of embed/stack_2/embeddings"):
        make().build(layer().weights)


def test_a_model_on_a_matrix_of_ids_trains_as_on_a_dict_and_is_saved(tmp_path):
    matrix, labels = keras.Input((2,), dtype="int32"), np.ones((4, 4))
    on_matrix = keras.Model(matrix, keras.layers.Flatten()(layer(FEATURES[:2])(matrix)))
    ids = {name: keras.Input((), dtype="int32", name=name) for name in ("user", "item")}
    rows = layer(FEATURES[:2])(ids)
    on_dict = keras.Model(ids, keras.layers.Concatenate()([rows["user"], rows["item"]]))
    for model, x in ((on_matrix, MATRIX), (on_dict, dict(zip(ids, MATRIX.T, strict=True)))):
        model.compile(CompositeOptimizer([(OPTIMIZERS["adam"](), "*/embeddings")]), "mse")
        model.fit(x, labels, batch_size=3, shuffle=False, verbose=0)
    assert_close(state(on_matrix), state(on_dict), atol=1e-6)
    on_matrix.save(tmp_path / "m.keras")
    copy = keras.saving.load_model(tmp_path / "m.keras")
    assert_close([*state(copy), copy(MATRIX)], [*state(on_matrix), on_matrix(MATRIX)])


@pytest.mark.parametrize("convert", [np.asarray, ops.convert_to_tensor])
def test_an_id_past_its_table_never_reads_the_next_table(convert):
    with pytest.raises(ValueError, match="'user' takes ids from 0 to 6, not 7"):
        layer(FEATURES[:2])(convert(np.int32([[7, 0]])))


def test_what_cannot_be_stacked_or_read_as_a_matrix_is_named():
    for embed, need in (
        (layer(FEATURES[:2], stacked=False), "stacked=True"),
        (layer([FEATURES[0], FEATURES[4]]), "tables of one width"),
        (layer(FEATURES[2:4]), "no max_sequence_length"),
        (layer(FEATURES[:3]), r"the shape \(batch, 3\), not \(4, 2\)"),
    ):
        with pytest.raises(ValueError, match=f"One matrix in its place needs .*{need}"):
            embed(0 * MATRIX)
    huge = [FeatureConfig(name, TableConfig(name, 2**30, 1)) for name in "ab"]
    with pytest.raises(ValueError, match="2,147,483,648 rows together"):
        EmbeddingCollection(huge, stacked=True)
    with pytest.raises(ValueError, match="'stack_2' is the name of a stack"):
        layer([*FEATURES, FeatureConfig("x", TableConfig("stack_2", 3, 9))])


def test_without_the_new_options_the_config_does_not_name_them():
    assert not {"stacked", "mask_padding"} & layer(stacked=False).get_config().keys()
