"""The check of the compiled step, `cotsweep doctor` and `make gpu-check`, all without a GPU."""

import dataclasses
import json
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import COMMAND, small_trial

from cotsweep.bench import gpu, gpu_checks
from cotsweep.engine import doctor
from cotsweep.models.backbone import Backbone
from cotsweep.models.chain_model import ChainModel
from cotsweep.system import machine
from cotsweep.training import gradients
from cotsweep.training.gradients import weighted_loss
from cotsweep.training.recording import Recording
from cotsweep.training.trainer import Trainer

CPU = torch.device("cpu")


@pytest.fixture
def compile_to(monkeypatch, tmp_path):
    """Makes compiling give this function, on a machine that has checked nothing yet."""
    cache, name = tmp_path / "cache", "cotsweep.training.gradients.machine"
    cache.mkdir()
    folders = {"cache_path": lambda: cache, "cache_folder": lambda: cache}
    monkeypatch.setattr(name, type("Machine", (), folders))
    monkeypatch.setattr(gradients, "_problems", {})
    return lambda function: monkeypatch.setattr(gradients, "compile_loss", lambda _: function)


def wrong_loss(*given):
    return weighted_loss(*given) + 0.5


def wrong_gradient(model, *given):
    """The right loss. At the tuned start this weight's gradient is zero, and so is the error."""
    weight = model.backbone.h[0].ln_1.weight
    hook = weight.register_hook(lambda gradient: (hook.remove(), 1.5 * gradient)[1])
    return weighted_loss(model, *given)


def nan_gradient(model, *given):
    return weighted_loss(model, *given) + (0 * model.backbone.ln_f.bias).sum().sqrt()


def wrong_when_long(model, inputs, *given):
    return weighted_loss(model, inputs, *given) * (2 if inputs[0].shape[1] > 20 else 1)


def stale_on_replay(model, *given):
    calls = vars(model).setdefault("calls", [])
    calls.append(given)
    return weighted_loss(model, *calls[min(1, len(calls) - 1)])


def no_compiler(*_):
    raise OSError("no compiler")


@pytest.mark.parametrize(
    ("compiled", "precision", "words"),
    [
        (wrong_loss, "fp32", "its loss is"),
        (wrong_gradient, "fp32", "gradient of backbone.h.0.ln_1.weight"),
        (wrong_gradient, "bf16", "gradient of backbone.h.0.ln_1.weight"),
        (nan_gradient, "fp32", "gradient of backbone.ln_f.bias"),
        (wrong_when_long, "fp32", "its loss is"),
        (stale_on_replay, "fp32", "its loss is"),
        (no_compiler, "fp32", "compiling failed: no compiler"),
    ],
)
def test_a_wrong_compiled_step_is_never_used(compile_to, caplog, compiled, precision, words):
    compile_to(compiled)
    trial = small_trial(examples=20, curriculum="staged", precision=precision)
    for _ in range(2):  # the second time, it is remembered
        caplog.clear()
        assert Trainer(trial, CPU, compiled=True).compiled_loss is None
        assert words in caplog.text
    gradients._problems.clear()  # as in a new worker
    assert Trainer(trial, CPU, compiled=True).compiled_loss is None


def test_a_step_that_torch_compiles_passes():
    assert gradients.check_compiled(small_trial(precision="bf16"), CPU) == ""


class Dropping(Backbone):
    kind = "dropping"

    def build(self, gpt2):
        return torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Dropout(0.5))


def test_the_check_allows_dropout_and_leaves_the_trial_as_it_was(compile_to):
    compile_to(weighted_loss)
    trial = dataclasses.replace(small_trial(init="gpt2"), backbone=Dropping())
    random = torch.get_rng_state()
    checked, eager = (Trainer(trial, CPU, compiled) for compiled in (True, False))
    assert checked.compiled_loss is weighted_loss
    assert torch.equal(torch.get_rng_state(), random)
    assert all(parameter.grad is None for parameter in checked.parameters)
    for trainer in (checked, eager):
        trainer.compiled_loss = None
        trainer.train_step()
    torch.testing.assert_close(checked.model.state_dict(), eager.model.state_dict(), rtol=0, atol=0)


def test_a_pass_holds_for_other_seeds_and_rates_but_not_for_other_kernels(compile_to, monkeypatch):
    def is_trusted(trial):
        gradients._problems.clear()  # as in a new worker
        return Trainer(trial, CPU, compiled=True).compiled_loss is not None

    compile_to(weighted_loss)
    assert is_trusted(trial := small_trial(init="gpt2"))
    compile_to(wrong_loss)
    assert is_trusted(dataclasses.replace(small_trial(init="gpt2", lr=0.5, steps=9), seed=3))
    assert not is_trusted(small_trial(init="gpt2", precision="bf16"))
    assert not is_trusted(dataclasses.replace(trial, backbone=Dropping()))
    assert not is_trusted(dataclasses.replace(trial, task=dataclasses.replace(trial.task, k=2)))
    monkeypatch.setattr(torch, "__version__", "9.9")
    assert not is_trusted(trial)


def record_without_a_card(recording, stale):
    """As a CUDA graph does, a replay reads and writes the tensors that were recorded."""
    model = recording.model
    if stale:  # it keeps the weights as they were
        (model := ChainModel(model.trial)).load_state_dict(recording.model.state_dict())
    recording.loss = torch.zeros(())
    trained = [p for p in recording.model.parameters() if p.requires_grad]
    recording.gradients = {parameter: torch.zeros_like(parameter) for parameter in trained}

    def replay():
        loss = weighted_loss(model, *recording.batch)
        found = torch.autograd.grad(loss, [p for p in model.parameters() if p.requires_grad])
        for kept, new in zip(
            [recording.loss, *recording.gradients.values()], [loss, *found], strict=True
        ):
            kept.copy_(new.detach())

    recording.graph = SimpleNamespace(replay=replay)


@pytest.mark.parametrize("stale", [False, True])
def test_a_recording_is_used_only_if_it_gives_the_eager_step(monkeypatch, caplog, stale):
    monkeypatch.setattr(Recording, "_record", lambda self: record_without_a_card(self, stale))
    trial = small_trial(init="gpt2", examples=20, curriculum="staged", lr=0.01, clip=1)
    recorded, eager = Trainer(trial, CPU), Trainer(trial, CPU)
    recorded.records = True
    losses = [[trainer.train_step() for _ in range(30)] for trainer in (recorded, eager)]
    torch.testing.assert_close(*losses)
    assert (recorded.records, "recording failed" in caplog.text) == (not stale, stale)


def by_name(output):
    return {finding["name"]: finding for finding in json.loads(output)["findings"]}


def test_the_doctor_passes_a_working_machine_and_writes_nothing(cli):
    ended = cli("doctor", "--json")
    found = by_name(ended.out)
    assert ended.status == 0
    assert {found[name]["status"] for name in ("torch", "kernels", "Ray", "results")} == {"ok"}
    assert os.listdir() == []


def test_the_doctor_names_remedies_without_torch_ray_a_compiler_or_a_folder(write):
    for name in ("torch", "ray"):
        write(f"raise ImportError('no {name}')", f"absent/{name}.py")
    paths = os.pathsep.join([os.path.abspath("absent"), *filter(None, [os.getenv("PYTHONPATH")])])
    ended = subprocess.run(
        [*COMMAND, "doctor", "--json", "--results", f"{write('', 'file')}/results"],
        env=os.environ | {"PYTHONPATH": paths, "CXX": "no-such-compiler"},
        capture_output=True,
    )
    found = by_name(ended.stdout)
    assert ended.returncode == 1
    remedies = {"torch": "pip", "Ray": "--runner local", "compiler": "CXX", "results": "--results"}
    assert [name for name, words in remedies.items() if words not in found[name]["remedy"]] == []


def test_the_doctor_checks_each_kind_of_card(cli, compile_to, monkeypatch):
    compile_to(
        lambda m, *given: weighted_loss(m, *given) * (1 + (m.trial.train.precision == "fp32"))
    )
    monkeypatch.setattr(doctor, "_cards", lambda: {"T4": CPU})
    monkeypatch.setattr(doctor, "_ray", tuple)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    monkeypatch.setattr(machine, "gpu_problem", lambda: "torch cannot use K80 (old); buy another")
    ended = cli("doctor")
    said = " ".join(ended.out.split())
    assert ended.status == 1
    assert "card problem torch cannot use K80 (old) remedy: buy another" in said
    assert "bf16 warning emulated on T4" in said
    assert "warning fp32 on T4: the compiled step differs" in said
    assert "ok bf16 on T4" in said


def test_gpu_check_records_figures_and_failures_and_keeps_other_parts(monkeypatch, compile_to):
    assert tuple(dict.fromkeys(name.split("/")[0] for name in gpu_checks.CHECKS)) == gpu.PARTS
    path = Path("out/figures.json")
    compile_to(weighted_loss)
    gpu.run_here("speed-fp32", True, path)
    compile_to(wrong_loss)
    gpu.run_here("bf16", True, path)
    speed, wrong = json.loads(path.read_text()).values()
    assert (speed["status"], wrong["status"]) == ("passed", "failed")
    assert speed["checks"]["speed-fp32/step"]["compiled_step_seconds"] > 0
    assert "differs" in wrong["checks"]["bf16/trains_like_eager"]["error"]


def test_gpu_check_stops_a_part_at_its_limit_and_needs_a_gpu_unless_told(monkeypatch, write):
    write('{"run": {"status": "passed"}}', "out/gpu-check-on-cpu.json")
    monkeypatch.setenv("OUT", "out")
    monkeypatch.setattr(gpu, "PART_SECONDS", 0)
    assert gpu.main(["run", "--cpu"]) == 1
    assert "unfinished" in Path("out/gpu-check-on-cpu.json").read_text()
    monkeypatch.setattr(machine, "gpu_memory", tuple)
    with pytest.raises(SystemExit, match="2"):
        gpu.main([])
