"""Each optimizer and modification against optax's own recipe, PyTorch or NumPy."""

import jax
import numpy as np
import optax
import pytest
from helpers import assert_close, assert_same, train

import arithjax
from arithjax import backend
from arithjax.config import resolve
from arithjax.models.precision import FLOAT32, Precision

STEPS, RATE, DECAY = 12, 0.01, 0.3
SHAPES = {"kernel": (6, 9), "bias": (9,), "embed": (5, 6)}


def noise(seed, scale=1.0):
    generator = np.random.default_rng(seed)
    return {name: generator.normal(0, scale, shape).astype("f") for name, shape in SHAPES.items()}


START, GRADS = noise(0), [noise(step + 1, 0.3) for step in range(STEPS)]


def ours(grads=GRADS, precision=FLOAT32, **settings):
    """The state goes through its saved form at every step."""
    settings = {"learning_rate": RATE, "weight_decay": DECAY} | settings
    optimizer = resolve(arithjax.preset("c2:tiny", {"optimizer": settings})).optimizer

    def chain(step):
        return optimizer.chain(optimizer.hyperparameters(), step, STEPS, precision)

    @backend.jit
    def update(params, packed, grad, step):
        state = optimizer.unpack(packed, chain(step).init(params), step)
        change, state = chain(step).update(grad, state, params)
        return optax.apply_updates(params, change), optimizer.pack(state)

    params, packed = START, backend.jit(lambda: optimizer.pack(chain(0).init(START)))()
    for step, grad in enumerate(grads):
        params, packed = update(params, packed, grad, step)
    return jax.device_get(params)


def test_adamw_with_clipping_warm_up_and_cosine_is_optaxs():
    schedule = optax.warmup_cosine_decay_schedule(0, RATE, 4, STEPS)
    adamw = optax.adamw(schedule, 0.9, 0.98, 1e-8, weight_decay=DECAY)
    reference = optax.chain(optax.clip_by_global_norm(0.5), adamw)
    params, state = START, reference.init(START)
    for grad in GRADS:
        change, state = jax.jit(reference.update)(grad, state, params)
        params = optax.apply_updates(params, change)
    assert_close(ours(clip_norm=0.5, schedule="cosine", warmup_steps=4), params, atol=1e-6)


@pytest.mark.peers
@pytest.mark.parametrize("name", ["adamw", "adam", "sgd", "muon"])
def test_each_optimizer_is_pytorchs(name):
    import torch

    params = {key: torch.tensor(x, requires_grad=True) for key, x in START.items()}
    shared, betas = {"lr": RATE, "weight_decay": DECAY}, (0.9, 0.98)
    kernel, *rest = everything = list(params.values())
    optimizers = {
        "adamw": [torch.optim.AdamW(everything, betas=betas, **shared)],
        "adam": [torch.optim.Adam(everything, betas=betas, **shared)],
        "sgd": [torch.optim.SGD(everything, momentum=0.8, **shared)],
        "muon": [
            torch.optim.Muon([kernel], adjust_lr_fn="match_rms_adamw", **shared),
            torch.optim.AdamW(rest, betas=betas, **shared),
        ],
    }[name]
    for grad in GRADS:
        for key, weights in params.items():
            weights.grad = torch.tensor(grad[key])
        for optimizer in optimizers:
            optimizer.step()
    found = ours(name=name, **{"momentum": 0.8} if name == "sgd" else {})
    # PyTorch orthogonalizes in bfloat16; the weights move by about 0.02.
    assert_close(
        found,
        {key: x.detach().numpy() for key, x in params.items()},
        2e-3 if name == "muon" else 1e-6,
    )


@pytest.mark.parametrize(
    ("name", "scale", "eps"),
    [("adamw", 1e-20, 1e-28), ("adam", 1e-20, 1e-28), ("muon", 1e-11, 1e-20)],
)
def test_a_faint_gradient_with_a_smaller_eps_takes_the_same_steps(name, scale, eps):
    faint = jax.tree.map(lambda x: scale * x, GRADS)
    assert_close(ours(faint, name=name, weight_decay=0, eps=eps), ours(name=name, weight_decay=0))


@pytest.mark.parametrize(
    ("precision", "least", "most"),
    [
        (Precision("bfloat16", "cpu"), 1e-3, 3e-2),
        (Precision("bfloat16", "gpu"), 1e-3, 3e-2),
        (Precision("tf32", "gpu"), 0, 3e-3),
        (Precision("tf32", "cpu"), 0, 0),
    ],
)
def test_muon_differs_from_float32_by_the_rounding_of_its_precision(precision, least, most):
    exact, rounded = ours(name="muon"), ours(name="muon", precision=precision)
    error = np.linalg.norm(rounded["kernel"] - exact["kernel"])
    undecayed = exact["kernel"] - START["kernel"] * (1 - RATE * DECAY) ** STEPS
    assert least <= error / np.linalg.norm(undecayed) <= most
    assert_same(rounded["bias"], exact["bias"])


def test_muon_saves_the_same_float32_state_in_bfloat16():
    optimizer = resolve(arithjax.preset("c2:tiny", {"optimizer.name": "muon"})).optimizer

    def saved(precision):
        chain = optimizer.chain(optimizer.hyperparameters(), 0, STEPS, precision)
        return backend.eval_shape(
            lambda x: optimizer.pack(chain.update(x, chain.init(x), x)[1]), START
        )

    assert saved(Precision("bfloat16")) == saved(FLOAT32)


@pytest.mark.long
def test_a_schedule_free_optimizer_is_saved_at_its_evaluation_weights(tmp_path):
    class ScheduleFree(arithjax.Optimizer):
        name = "schedule_free"

        def transform(self, learning_rate, weight_decay):
            return optax.contrib.schedule_free_sgd(learning_rate)

    settings = {"name": "schedule_free", "learning_rate": 0.3, "warmup_steps": 0}
    run = train("grokking:tiny", tmp_path, {"optimizer": settings, "seeds": 0})
    params, saved = (jax.tree.map(lambda x: x[0], run.params(step)) for step in (0, 20))
    (prompt, answer), rule = run.training_set.take(0), optax.contrib.schedule_free_sgd(0.3)

    def loss(params):
        logits = run.apply(params, prompt)[:, 2]
        return optax.softmax_cross_entropy_with_integer_labels(logits, answer[:, 0]).mean()

    state, update = rule.init(params), jax.jit(lambda x, s: rule.update(jax.grad(loss)(x), s, x))
    for _ in range(20):
        change, state = update(params, state)
        params = optax.apply_updates(params, change)
    assert_close(saved, optax.contrib.schedule_free_eval_params(state, params), atol=1e-4)
    assert abs(saved["unembed"]["kernel"] - params["unembed"]["kernel"]).max() > 1e-3


def flat(tree):
    return np.concatenate([np.ravel(tree[name]) for name in SHAPES]).astype(float)


def test_grokfast_adds_a_moving_average_that_starts_at_the_first_gradient():
    weights, average = flat(START), flat(GRADS[0])
    for grad in map(flat, GRADS):
        average = 0.98 * average + 0.02 * grad
        weights -= RATE * (grad + 2 * average + DECAY * weights)
    assert_close(flat(ours(name="sgd", grokfast=2)), weights)


@pytest.mark.parametrize("scale", [1, 1e-25])
def test_an_orthogonal_gradient_keeps_each_tensors_length(scale):
    params = {name: x.astype(float) for name, x in START.items()}
    for grads in GRADS:
        for name, weights in params.items():
            rest = grads[name] - weights * np.vdot(weights, grads[name]) / np.vdot(weights, weights)
            weights -= RATE * rest * np.linalg.norm(grads[name]) / np.linalg.norm(rest)
    scaled = jax.tree.map(lambda x: scale * x, GRADS)
    settings = {"learning_rate": RATE / scale, "weight_decay": 0, "orthogonal_gradient": True}
    assert_close(ours(scaled, name="sgd", **settings), params)


def test_a_fixed_norm_rescales_all_weights_together():
    weights = flat(START)
    for grad in map(flat, GRADS):
        weights -= RATE * (grad + DECAY * weights)
        weights *= np.linalg.norm(flat(START)) / np.linalg.norm(weights)
    assert_close(flat(ours(name="sgd", fixed_norm=True)), weights)


def test_all_modifications_resume_bit_for_bit(tmp_path):
    own = {"optimizer": {"grokfast": 2, "orthogonal_gradient": True, "fixed_norm": True}}
    straight = train("grokking:tiny", tmp_path / "straight", own)
    train("grokking:tiny", tmp_path / "cut", own | {"train.steps": 7})
    assert_same(train("grokking:tiny", tmp_path / "cut", own).params(), straight.params())
    norms = straight.metrics.query("metric == 'weight_norm' and seed == 0").value
    np.testing.assert_allclose(norms, norms.iloc[0], rtol=1e-5)
