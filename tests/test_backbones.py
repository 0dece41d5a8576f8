"""The built-in backbones that take longer prompts than they were trained on."""

import pandas as pd
import pytest
import torch
from test_model import shaken, slow_answers

import cotsweep
from cotsweep.models.chain_model import ChainModel
from cotsweep.sweep import load_sweeps


def trial_of(tiny, settings):
    return load_sweeps([tiny(f"set: {{{settings}}}")])[0].jobs[0].trial


@pytest.mark.parametrize("kind", ["llama", "gpt2_no_positions"])
@torch.no_grad()
def test_a_rollout_beyond_the_training_length_equals_a_token_by_token_one(tiny, kind):
    model = shaken(trial_of(tiny, f"backbone.kind: {kind}, model.size: 2/2/16"))
    chain = model.sample(2, 9)
    slow = slow_answers(model, chain, chain, feed_back=True)
    torch.testing.assert_close(model.rollout(chain).fed_back, slow, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_one_block_without_positions_cannot_tell_the_order_of_examples(tiny):
    model = shaken(trial_of(tiny, "backbone.kind: gpt2_no_positions"))
    chain = model.sample(2, 5)
    swapped = [step[:, [2, 0, 3, 1, 4]] for step in chain]
    torch.testing.assert_close(model.rollout(chain).y[:, 4], model.rollout(swapped).y[:, 4])


@torch.no_grad()
def test_llamas_tuned_start_looks_one_and_two_tokens_back(tiny):
    settings = "backbone.kind: llama, model: {size: 2/4/64, init: tuned}"
    model = ChainModel(trial_of(tiny, settings))
    model.backbone.set_attn_implementation("eager")
    found = model.backbone(inputs_embeds=model.embed(model.sample(1, 20)), output_attentions=True)
    for head in (0, 1):
        assert found.attentions[0][0, head].diagonal(-head - 1).min() > 0.8


def test_the_plot_marks_where_training_ended(cli, tiny):
    grid = "set: {eval.examples: 8}\ngrid: {backbone.kind: [llama, gpt2_no_positions]}"
    assert cli("run", tiny(grid)).status == 0
    assert set(cotsweep.load("results").groupby("trial")["n"].max()) == {8}
    assert set(pd.read_csv("results/figures/sweep.csv")["trained_to"].dropna()) == {4}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("eval.examples: 8", "llama and gpt2_no_positions take longer ones"),
        ("backbone.kind: llama, model.size: 1/2/6", "cannot have heads 3 wide"),
    ],
)
def test_what_a_backbone_cannot_do_is_refused(cli, tiny, settings, words):
    status, _, err = cli("plan", tiny(f"set: {{{settings}}}"))
    assert status == 2
    assert words in err
