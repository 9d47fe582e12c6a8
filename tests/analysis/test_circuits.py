"""Patching and attribution, against independent forms."""

import numpy as np
import pytest
from helpers import assert_close, cli, planted, random_params

import arithjax
from arithjax import ArithjaxError, lens
from arithjax.analysis.pairs import contrast_pairs
from arithjax.edits import patch
from arithjax.toolkit.plots import select
from arithjax.toolkit.samples import Samples

CLEAN, CORRUPTED = ["15+27", "348+119"], ["11+27", "340+119"]
OWN = {"problems": CLEAN, "corrupted": CORRUPTED, "heads": "own"}
# The tens digits of their sums, and the position that predicts it under AR.
RIGHT, WRONG, TENS = [4, 6], [3, 5], 21
ignore_peer_warnings = pytest.mark.filterwarnings("ignore")


def with_random_weights(run, scale=0.3):
    return run.with_params(random_params(run.params(), scale))


@pytest.fixture(scope="module")
def noisy(ar):
    return with_random_weights(ar)


def difference(logits):
    return (logits[..., [0, 1], TENS, RIGHT] - logits[..., [0, 1], TENS, WRONG]).mean(-1)


def test_the_contrasts_pairs_differ_in_the_carry_alone(ar):
    clean, corrupted = map(ar.task.decode, contrast_pairs(Samples(ar, size=30), None)[:2])
    assert len(clean) == 30
    for (a, b), (c, d) in zip(clean, corrupted, strict=True):
        assert (a // 10, b // 10, (a + b) // 10) == (c // 10, d // 10, (c + d) // 10 + 1)


def test_pairs_share_the_digits_before_theirs_when_the_lowest_comes_first(coupled):
    *pairs, of_contrast = contrast_pairs(Samples(coupled), None)
    assert of_contrast
    for (a, b), (c, d) in zip(*map(coupled.task.decode, pairs), strict=True):
        assert (a + b) % 10 == (c + d) % 10
        assert a % 10 + b % 10 >= 10 > c % 10 + d % 10


def test_positions_are_lined_up_by_role_where_lengths_vary(coupled):
    run, problems = with_random_weights(coupled), ["7+5", "48+19"]
    patterns = run.activations(problems, "pattern", answer_input="true")["pattern"][0, :, 0]
    table = select(
        arithjax.analyze(run, "attention", problems=problems), "attention", seed=0, head=0
    )
    labels = table.groupby("key").key_token.first().tolist()
    assert " ".join(labels) == "<bos> a2 a1 + b2 b1 = <eoi> c1 c2 c3 <eos>"
    found = table.pivot(index="query_token", columns="key_token", values="value")
    # <eoi> stands at 5 and at 7, and the ones digit of a at 1 and at 2.
    assert found.a1["<eoi>"] == pytest.approx((patterns[0, 5, 1] + patterns[1, 7, 2]) / 2)
    assert found.a2["<eoi>"] == pytest.approx(patterns[1, 7, 1] / 2)
    assert found.a1["c3"] == pytest.approx(patterns[1, 10, 2])

    def gains(problems, corrupted):
        table = arithjax.analyze(
            run, "patching", problems=problems, corrupted=corrupted, site="embedding", digit=1
        )
        ends = (
            select(table, f"{x}_logit_difference", seed=0).value.item()
            for x in ("clean", "corrupted")
        )
        return select(table, "effect", seed=0).value.to_numpy() * np.subtract(*ends)

    both = gains(problems, ["6+5", "45+19"])
    assert both[2] == pytest.approx(
        (gains(["7+5"], ["6+5"])[1] + gains(["48+19"], ["45+19"])[2]) / 2, abs=1e-4
    )


def test_every_given_problem_counts_however_many_there_are(noisy):
    problems = [(a, b) for a in range(100, 190, 2) for b in range(200, 260, 2)]
    seen = noisy.activations(problems, ["pattern", "logits"], digit=2, answer_input="true")
    table = arithjax.analyze(noisy, "attention", problems=problems, heads="own")
    found = select(table, "attention", query=TENS).value.to_numpy()
    assert_close(found, seen["pattern"].mean(axis=1).ravel())
    right = seen["logits"].argmax(axis=2) == [[(a + b) // 10 % 10 for a, b in problems]]
    table = arithjax.analyze(noisy, "attribution", problems=problems)
    assert_close(
        select(table, "lens_accuracy").groupby("seed").value.last().to_numpy(), right.mean(axis=1)
    )


@pytest.mark.parametrize(("site", "head"), [("head_mix", 1), ("pattern", 0), ("mlp_units", None)])
def test_the_sweep_is_each_single_patch(noisy, site, head):
    def logits(problems, **edit):
        return difference(
            noisy.activations(problems, "logits", answer_input="true", **edit)["logits"]
        )

    table, source = (
        arithjax.analyze(noisy, "patching", site=site, **OWN),
        noisy.activations(CLEAN, site, answer_input="true"),
    )
    where, low = {} if head is None else {"head": head}, logits(CORRUPTED)
    for metric, at in (
        ("effect", {"position": TENS}),
        ("effect", {"position": 5}),
        ("whole_effect", {}),
    ):
        patched = logits(CORRUPTED, edits=patch(site, source[site], **where, **at))
        found = select(table, metric, **where, **at).value
        assert_close(found.to_numpy(), (patched - low) / (logits(CLEAN) - low), atol=1e-3)


def test_an_encoder_and_masked_diffusion_are_patched_whole_by_their_embeddings(mdm, collatz):
    for run, site in (mdm, "embedding"), (collatz, "encoder.embedding"):
        table = arithjax.analyze(with_random_weights(run), "patching", site=site, size=8)
        assert select(table, "whole_effect").value.tolist() == pytest.approx([1, 1], abs=1e-3)


def test_attribution_patching_is_exact_where_the_model_is_linear(noisy):
    exact, linear = (
        select(arithjax.analyze(noisy, "patching", site="final", method=x, **OWN), "effect").value
        for x in ("exact", "attribution")
    )
    assert_close(linear.to_numpy(), exact.to_numpy(), atol=1e-3)
    assert exact.max() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"corrupted": CORRUPTED}, "needs the clean problems"),
        (OWN | {"corrupted": CORRUPTED[:1]}, "2 clean problems and 1 corrupted"),
        (OWN | {"corrupted": ["11+27", "349+119"]}, "Pair 2 has the same digit 2"),
    ],
)
def test_pairs_that_cannot_be_patched_are_named(ar, options, message):
    with pytest.raises(ArithjaxError, match=message):
        arithjax.analyze(ar, "patching", **options)


def test_the_command_says_in_how_many_seeds_one_head_suffices(ar, capsys, tmp_path):
    for name, problems in ("clean", CLEAN), ("corrupted", CORRUPTED):
        (tmp_path / name).write_text("\n".join(problems))
    files = "--problems", tmp_path / "clean", "--corrupted", tmp_path / "corrupted"
    output = cli(capsys, "analyze", "patching", "--workdir", ar.path, "--output", tmp_path, *files)[
        1
    ]
    best = (
        select(arithjax.analyze(ar, "patching", **OWN), "whole_effect").groupby("seed").value.max()
    )
    assert f"In {(best >= 0.8).sum()} of 2 seed(s), one head alone" in output


@pytest.fixture(scope="module")
def post_norm(tmp_path_factory):
    settings = {"model": {"norm": "post", "n_layers": 2}, "task.digits": 2}
    return planted("c2:mdm,tiny", tmp_path_factory.mktemp("post"), settings)


@pytest.mark.parametrize("fixture", ["ar", "collatz", "post_norm"])
def test_the_parts_sum_to_the_logit(request, fixture):
    table = arithjax.analyze(
        with_random_weights(request.getfixturevalue(fixture)), "attribution", size=20
    )
    logit, by_site = select(table, "logit").value.to_numpy(), select(table, "lens_logit")
    assert_close(select(table, "direct_logit").groupby("seed").value.sum().to_numpy(), logit)
    assert_close(by_site.groupby("seed").value.last().to_numpy(), logit)


@pytest.mark.peers
@pytest.mark.lens
@ignore_peer_warnings
def test_transformer_lens_agrees_on_hooks_patching_and_attribution(noisy):
    import torch
    from transformer_lens import patching

    model = arithjax.to_hooked_transformer(noisy, seed=1)
    clean, corrupted = (torch.tensor(noisy.tokens(x)).long() for x in (CLEAN, CORRUPTED))
    with torch.no_grad():
        (logits, cache), low = model.run_with_cache(clean), difference(model(corrupted))
        effects = patching.get_act_patch_attn_head_out_by_pos(
            model, corrupted, cache, lambda x: (difference(x) - low) / (difference(logits) - low)
        )
    ours = {
        name.removeprefix("layer_0."): x[1]
        for name, x in noisy.activations(CLEAN, answer_input="true").items()
    }
    names = {"query": "q", "key": "k", "value": "v", "head_mix": "z", "mlp_output": "mlp_out"}
    names |= {"attention_output": "attn_out", "mlp_preactivation": "pre"}
    for name, theirs in names.items():
        assert_close(ours[name], cache[theirs, 0].numpy())
    scores = cache["attn_scores", 0]
    if not lens.version().startswith("3."):
        # A native bridge puts the pattern there.
        scores = torch.einsum("bqhd,bkhd->bhqk", cache["q", 0], cache["k", 0]) / 8**0.5
    assert_close(np.tril(ours["scores"]), np.tril(scores))

    def found(analysis, metric, **options):
        return select(arithjax.analyze(noisy, analysis, **options), metric, seed=1).value.to_numpy()

    assert_close(found("patching", "effect", **OWN), effects[0].T.ravel().numpy(), atol=1e-3)
    own = {"problems": CLEAN, "heads": "own"}
    assert_close(
        found("attention", "attention", **own), cache["pattern", 0].mean(0).ravel().numpy()
    )
    with torch.no_grad():
        heads = cache.stack_head_results(pos_slice=TENS)
        parts = torch.cat(
            [cache["resid_pre", 0][None, :, TENS], heads, cache["mlp_out", 0][None, :, TENS]]
        )
        shares = cache.apply_ln_to_stack(parts, pos_slice=TENS) * model.ln_final.w @ model.W_U
    expected = (shares[:, [0, 1], RIGHT] - shares.mean(2)).mean(1)
    assert_close(found("attribution", "direct_logit", **own)[1:], expected.numpy(), atol=1e-4)
