import dataclasses
import io

import pytest
import torch
from helpers import filled, small_trial

from cotsweep.bench.plain import PlainTrainer
from cotsweep.config.settings import EvalConfig, HistoryConfig, ModelConfig, TrainConfig
from cotsweep.engine.worker.saved import serialise
from cotsweep.evaluation.evaluate import evaluate
from cotsweep.evaluation.inspection import Inspection
from cotsweep.models.trial import Trial
from cotsweep.sweep import load_sweeps
from cotsweep.training import events, schedule
from cotsweep.training import gradients as train
from cotsweep.training.batches import training_batch
from cotsweep.training.optimizers import Muon, Soap
from cotsweep.training.trainer import Trainer

CPU = torch.device("cpu")


def test_the_published_curriculum():
    found = [
        schedule.prompt_examples(TrainConfig(), step)
        for step in (0, 1999, 2000, 29_999, 30_000, 499_999)
    ]
    assert found == [26, 26, 31, 96, 101, 101]
    assert schedule.prompt_examples(TrainConfig(examples=28), 2000) == 29
    assert {schedule.rate_factor(TrainConfig(), step) for step in (0, 499_999)} == {1}


def test_training_prompts_grow_in_coordinates_and_then_in_rank():
    train = TrainConfig(steps=100, batch=2, examples=20, grow_dims=0.2, grow_rank=0.7)
    trainer = Trainer(Trial(model=ModelConfig(layers=1, heads=1, width=8), train=train), CPU)
    found = []
    for trainer.step in (0, 10, 20, 30, 69, 70):
        x = training_batch(trainer.trial, trainer.step, CPU)[0][0][0]
        found.append((int(x.any(0).sum()), int(torch.linalg.matrix_rank(x, rtol=1e-5))))
    assert found == [(2, 2), (4, 4), (10, 5), (10, 6), (10, 9), (10, 10)]


def test_published_training_follows_the_plain_implementation():
    trial = small_trial(init="gpt2", lr=1e-3, batch=8)
    ours, plain = Trainer(trial, CPU), PlainTrainer(trial, CPU)
    for _ in range(20):
        assert float(ours.train_step()) == pytest.approx(float(plain.train_step()), rel=1e-4)


@pytest.mark.parametrize("optimizer", ["adam", "muon", "soap"])
def test_a_restored_trainer_ends_with_the_same_bits(optimizer):
    trial = small_trial(
        optimizer=optimizer, decay=0.5, grow_dims=0.3, grow_rank=0.8, curriculum="staged", noise=0.1
    )
    unbroken, resumed = Trainer(trial, CPU), Trainer(trial, CPU)
    for _ in range(13):
        unbroken.train_step()
    resumed.load_state_dict(
        torch.load(io.BytesIO(serialise(unbroken.state_dict())), weights_only=True)
    )
    for trainer in (unbroken, resumed):
        while trainer.step < 30:
            trainer.train_step()
    torch.testing.assert_close(
        resumed.model.state_dict(), unbroken.model.state_dict(), atol=0, rtol=0
    )


def gradients(trainer):
    trainer.backward()
    return torch.cat([parameter.grad.flatten() for parameter in trainer.parameters])


def test_pieces_padding_and_bf16_leave_the_gradient_as_it_is(monkeypatch):
    trial = small_trial(init="gpt2", examples=30, late_weight=1)
    whole = gradients(Trainer(trial, CPU))
    padded = Trainer(trial, CPU)
    padded.compiled_loss = train.weighted_loss
    torch.testing.assert_close(gradients(padded), whole, atol=1e-5, rtol=1e-4)
    monkeypatch.setattr(train, "PIECE_FLOATS", 1000)
    torch.testing.assert_close(gradients(Trainer(trial, CPU)), whole, atol=1e-5, rtol=1e-4)
    rough = dataclasses.replace(trial, train=dataclasses.replace(trial.train, precision="bf16"))
    assert 1e-5 < (gradients(Trainer(rough, CPU)) - whole).norm() / whole.norm() < 0.03


def test_the_step_compiles_to_one_graph_and_falls_back_with_a_note(caplog):
    def no_compiler(*_):
        raise OSError("no compiler")

    def failing_capture(*inputs):
        train.weighted_loss(*inputs).backward()  # leaves gradients that must not count
        raise RuntimeError("operation not permitted when stream is capturing")

    trial = small_trial(init="gpt2")
    for backend in ("aot_eager", no_compiler):
        trainer = Trainer(trial, CPU)
        trainer.compiled_loss = torch.compile(train.weighted_loss, backend=backend, fullgraph=True)
        torch.testing.assert_close(
            gradients(trainer), gradients(Trainer(trial, CPU)), atol=1e-5, rtol=1e-3
        )
        assert ("runs eagerly" in caplog.text) == (backend is no_compiler)
    trainer.zero_grad()
    trainer.compiled_loss = failing_capture
    torch.testing.assert_close(gradients(trainer), gradients(Trainer(trial, CPU)))
    assert "stream is capturing" in caplog.text


def test_listeners_hear_steps_losses_risks_and_checkpoints_in_order():
    trainer, heard = Trainer(small_trial(steps=4), CPU), []
    trainer.listeners.append(heard.append)
    list(trainer.fit(HistoryConfig(points=2, prompts=20, examples=6)))
    trainer.checkpoint()
    steps = {kind: [e.step for e in heard if isinstance(e, kind)] for kind in events.Event.__args__}
    assert steps[events.Stepped] == [1, 2, 3, 4]
    assert (steps[events.RisksMeasured], steps[events.Checkpointed]) == ([0, 2, 4], [4])
    assert set(steps[events.LossRead]) == {2, 4}
    again = Trainer(small_trial(steps=4), CPU)
    losses = [float(again.train_step()) for _ in range(4)]
    measured = [e.loss for e in heard if isinstance(e, events.RisksMeasured)]
    assert measured[1:] == pytest.approx([sum(losses[:2]) / 2, sum(losses[2:]) / 2])


def test_training_noise_is_on_the_inputs_steps_alone():
    inputs, targets, _ = training_batch(small_trial(noise=0.5), 0, CPU)
    assert all(map(torch.equal, targets, training_batch(small_trial(), 0, CPU)[1]))
    assert [*map(torch.equal, inputs, targets)] == [True, False, True]


@pytest.mark.parametrize("optimizer", [Muon, Soap])
def test_a_steady_gradient_is_whitened(optimizer):
    torch.manual_seed(0)
    u, _, v = torch.linalg.svd(torch.randn(1, 6, 6))
    gradient, state = u * torch.linspace(1, 0.2, 6) @ v, {}
    for _ in range(130):
        update = optimizer([torch.nn.Parameter(u[0])], TrainConfig(beta2=0.8)).direction(
            gradient, state
        )
    assert (u.mT @ update @ v.mT)[0].diagonal().tolist() == pytest.approx([1] * 6, abs=0.35)


@pytest.fixture(scope="module")
def learned():
    settings = ["task.d=3", "task.k=2", "model.size=2/2/32", "train.examples=16", "train.steps=900"]
    trainer = Trainer(load_sweeps(["fig2"], "laptop", settings)[0].jobs[0].trial, CPU)
    while trainer.step < 900:
        trainer.train_step()
    return trainer.model


def test_a_model_learns_from_its_prompt_and_the_probes_tell_how(learned):
    curves = filled(evaluate, learned, EvalConfig(prompts=1000, examples=16))
    late = {key[1:]: curve.risk[12:].mean() for key, curve in curves.items()}
    assert curves["model", "composed", 2].risk[0] > 0.8
    assert late["composed", 2] < 0.3
    for layer in (1, 2):
        assert late["filtered", layer] < 0.35 < 0.6 < late["filtered_control", layer]
    corrupted = filled(evaluate, learned, EvalConfig(prompts=1000, examples=16, shuffle=1))
    assert corrupted["model", "composed", 2].risk[12:].mean() > 0.6


def test_inspection_sees_the_filtering_and_where_a_step_appears(learned):
    inspection = Inspection(learned)
    for seed in (0, 1):
        inspection.add(learned.sample(128, 17, seed), held_out=bool(seed))
    totals = {}
    for row in inspection.attention_rows():
        head = row["block"], row["head"], row["layer"]
        totals[head] = totals.get(head, 0) + row["weight"]
        assert not (row["own_example"] and row["source"] >= row["layer"] and row["weight"])
    assert list(totals.values()) == pytest.approx([1] * 8, abs=1e-4)
    r2 = {
        (row["depth"], row["layer"]): row["r2"]
        for row in inspection.readout_rows()
        if row["source"] == 0
    }
    assert r2[0, 0] > 0.999  # a token holds itself
    assert r2[0, 1] < 0.05 < 0.6 < r2[2, 1]  # s1 can be read at x only after the blocks
