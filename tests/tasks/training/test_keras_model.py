"""Jobs whose model is a builder's `keras.Model`."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from keras import ops

from rowwise.families.keras_model import built
from rowwise.families.keras_model.blueprint import Blueprint
from rowwise.families.keras_model.family import KerasModel
from rowwise.settings.layout import STATE, OptimizerLayout
from rowwise.settings.parameters import StochasticGradientDescentParameters
from rowwise_tasks.spec.layout import BUILT_IN_OWNERS
from tests.clicks import HELD_OUT, SEVERAL, click_spec
from tests.tasks.training import kit

EXAMPLE = Path(__file__).parents[3] / "examples/keras-model/attentive.py"
ATTENTIVE = {
    "data": {"numeric": ["price"]},
    "embedding": {
        "features": {"seen": {"table": "item", "separator": "|", "max_sequence_length": 3}}
    },
    "model": {
        "type": "keras",
        "hidden_units": None,
        "builder": "attentive",
        "options": {"units": 8},
    },
    "training": {"checkpoint_every_steps": 20},
}
REGULARIZED = """
import keras
from keras import layers

def build(inputs, labels):
    used = [inputs["embeddings"]["x"], *inputs["numbers"].values()]
    x = layers.Dense(4, kernel_regularizer="l2")(layers.Concatenate()(used))
    x = layers.BatchNormalization(momentum=0.5)(x)
    return keras.Model(used, {labels[0]: layers.Dense(1)(x)})
"""


@pytest.fixture
def builders(tmp_path, monkeypatch):
    monkeypatch.setenv("ROWWISE_BUILDERS", str(tmp_path))
    shutil.copy(EXAMPLE, tmp_path)
    return tmp_path


def test_a_model_with_masks_dropout_and_batch_normalization_restores_exactly(builders, api, train):
    spec = click_spec(api, SEVERAL, ATTENTIVE)
    owners = {x["path"]: x["owner"] for x in api.client.validate(spec)["variables"]}
    assert (owners["dense/norm/gamma"], owners["state/norm/moving_mean"]) == ("dense", "(state)")
    job = train(api.post(spec))
    assert job["best_metrics"]["total_loss"] < job["baseline_metrics"]["total_loss"]
    built.built.cache_clear()
    middle = next(x for x in api.list(job, "checkpoints") if x["iterations"] == 40)
    assert api.outcome(train(api.restore(job, checkpoint_id=middle["id"]))) == api.outcome(job)

    model = api.download(job, builders / "model")
    assert np.abs(model.weights["state/norm/moving_variance"] - 1).min() > 0.01
    chances = np.array([x["click"] for x in model.predict(HELD_OUT)])
    of_truth = np.where([row["click"] for row in HELD_OUT], chances, 1 - chances)
    assert -np.log(of_truth).mean() == pytest.approx(
        job["best_metrics"]["click/log_loss"], rel=1e-4
    )
    # Attention gives a repeated id the same result only if the padding is masked.
    once, twice = model.predict([HELD_OUT[0] | {"seen": x} for x in ("i3", "i3|i3")])
    assert once == pytest.approx(twice, rel=1e-5)
    assert len(api.recommend(job, HELD_OUT[:1], k=2, column="item", exclude_seen=False)[0]) == 2


@pytest.mark.parametrize("kind", kit.KINDS)
def test_a_step_gives_the_loss_and_the_moving_averages_that_keras_does(builders, kind):
    (builders / "regularized.py").write_text(REGULARIZED)
    model = replace(kit.MLP, family=KerasModel(builder="regularized"))
    owners = {path: STATE if path.startswith("state/") else "all" for path in model.shapes()}
    layout = OptimizerLayout(
        {"all": StochasticGradientDescentParameters(0.1), **BUILT_IN_OWNERS}, owners
    )
    learner, (batch,) = kit.learner_with(model, layout, kind), kit.batches([16], 16)
    own = built.built.__wrapped__(Blueprint("regularized", "{}", model.signature))._model
    rows = kit.initial_weights(model)("tables/a/embeddings")[batch.ids[:, 1]]
    logits = own([rows, batch.numeric[:, :1], batch.numeric[:, 1:]], training=True)["label"][:, 0]
    loss = ops.mean(ops.binary_crossentropy(batch.labels, logits, from_logits=True)) + sum(
        own.losses
    )
    assert learner.train(batch) == pytest.approx(float(loss), rel=1e-5)
    for weight in own.non_trainable_weights:
        found = learner.variables.read(f"state/{weight.path}")
        np.testing.assert_allclose(found, weight.numpy(), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "body", "words"),
    [
        ("raises", "1 / 0", "ZeroDivisionError"),
        ("nothing", "None", "must return a keras.Model"),
        ("wide", "keras.Model(x, keras.layers.Dense(2)(x))", "of shape (batch, 1)"),
        ("foreign", "keras.Model(y := keras.Input((1,)), y * 2)", "Input of its own"),
        (
            "bound",
            "keras.Model(x, keras.layers.Dense(1, kernel_constraint='non_neg')(x))",
            "no constraint",
        ),
        ("chance", "keras.Model(x, keras.layers.Dense(1, 'sigmoid')(x))", "must return logits"),
        (
            "typo",
            "i['numbers']['x']",
            "at line 4. KeyError: 'x'. Its inputs are {'embeddings': ['item'",
        ),
        ("absent", None, "No builder named 'absent'"),
    ],
)
def test_a_builder_that_cannot_serve_is_refused_with_the_cause(builders, api, name, body, words):
    code = f"import keras\ndef build(i, _):\n x = i['embeddings']['user']\n return {body}"
    if body:
        (builders / f"{name}.py").write_text(code)
    patch = {"model": {"type": "keras", "hidden_units": None, "builder": name}}
    (detail,) = api.faults("/v1/jobs", click_spec(api, patch)).values()
    assert words in detail
