import io

import pytest
import torch
from helpers import filled, small_trial

from cotsweep.config.settings import EvalConfig
from cotsweep.engine.worker.saved import serialise
from cotsweep.evaluation.evaluate import evaluate
from cotsweep.tasks.deep_linear import DeepLinear
from cotsweep.training.trainer import Trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CUDA, CPU = torch.device("cuda"), torch.device("cpu")


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_cuda_graph_trains_like_the_eager_step(precision):
    trial = small_trial(init="gpt2", examples=20, curriculum="staged", precision=precision, lr=1e-3)
    eager, compiled = Trainer(trial, CUDA, compiled=False), Trainer(trial, CUDA, compiled=True)
    for _ in range(30):
        assert float(compiled.train_step()) == pytest.approx(float(eager.advance()), rel=0.02)
    assert compiled.compiled_loss is not None


@pytest.mark.parametrize("task", [None, DeepLinear()])
@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_a_step_never_waits_for_the_device(task, optimizer):
    trainer = Trainer(small_trial(task=task, optimizer=optimizer, clip=1), CUDA, compiled=True)
    for _ in range(4):
        trainer.train_step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = trainer.train_step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.is_cuda


@pytest.mark.parametrize(("first", "second"), [(CUDA, CPU), (CPU, CUDA)])
def test_a_trial_resumes_on_another_kind_of_device(first, second):
    before, after = (Trainer(small_trial(optimizer="soap"), device) for device in (first, second))
    for _ in range(12):
        before.train_step()
    after.load_state_dict(
        torch.load(io.BytesIO(serialise(before.state_dict())), "cpu", weights_only=True)
    )
    here, there = (
        filled(evaluate, t.model, EvalConfig(prompts=64, examples=6)) for t in (before, after)
    )
    assert all(here[key].risk == pytest.approx(there[key].risk, rel=1e-3) for key in here)
    assert after.train_step().isfinite()
