"""A search with real workers, a real Ray and a real kill."""

import json
from pathlib import Path

from helpers import finished, kill, started, wait_for

import cotsweep


def test_a_search_is_killed_under_one_runner_and_finished_under_the_other(tiny):
    sweep = tiny("""
        set: {train.steps: 120}
        search:
          space: {train.lr: {loguniform: [1e-4, 1e-1]}}
          num_samples: 8
          search_alg: optuna
          scheduler: {margin: 0}
          confirm: 1
    """)
    words = ["run", sweep, "--gpus-per-trial=0"]

    def stored():
        return [json.loads(path.read_text()) for path in Path("results/searches").glob("*/0*.json")]

    with started(*words, "--runner=local") as process:
        wait_for(lambda: len(stored()) >= 3, pause=0.01)
        kill([process, *process.children(recursive=True)])
    begun = {sample["trials"][0] for sample in stored()}
    status, output = finished(*words)
    assert status == 0, output
    samples = cotsweep.load_samples("results")
    assert (len(begun) < 8, len(samples), begun <= set(samples["trial"])) == (True, 8, True)
    assert set(samples["state"]) == {"done", "pruned"}
    assert len(list(Path("results/checkpoints").iterdir())) == 8 + 1
    assert set(cotsweep.load("results")["seed"].dropna()) == {1}
