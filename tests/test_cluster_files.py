import copy
import re
import subprocess
import tomllib

import pytest
import yaml
from helpers import ROOT
from ray.autoscaler._private.util import prepare_config, validate_config

from cotsweep.engine.progress import Placement
from cotsweep.engine.runners.cluster import Cluster, possible_nodes
from cotsweep.engine.runners.context import Limits, Node, place
from cotsweep.engine.runners.tune import pending_trials
from cotsweep.sweep import load_sweeps

CLUSTER = yaml.safe_load((ROOT / "cluster.yaml").read_text())
PINS = dict(re.findall(r"^(\S+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE))


def test_cluster_yaml_meets_rays_schema():
    filled = prepare_config(copy.deepcopy(CLUSTER))  # as `ray up` does
    validate_config(filled)
    with pytest.raises(Exception, match="idle_timeout"):
        validate_config(filled | {"idle_timeout": 3})


def test_the_head_trains_nothing_workers_are_spot_and_only_ssh_is_open():
    head, worker = CLUSTER["available_node_types"].values()
    assert (head["resources"], "InstanceMarketOptions" in head["node_config"]) == (
        {"CPU": 0},
        False,
    )
    assert (worker["min_workers"], worker["node_config"]["InstanceMarketOptions"]) == (
        0,
        {"MarketType": "spot"},
    )
    assert "IamInstanceProfile" in worker["node_config"]
    rules = CLUSTER["provider"]["security_group"]["IpPermissions"]
    assert [(rule["FromPort"], rule["ToPort"]) for rule in rules] == [(22, 22)]


@pytest.mark.parametrize("name", ["cluster.yaml", "examples/kuberay.yaml"])
def test_the_machines_get_the_projects_pinned_dependencies(name):
    text = " ".join(yaml.dump(yaml.safe_load((ROOT / name).read_text()), width=999).split())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(re.findall(r"rayproject/ray:([\d.]+)", text)) == {PINS["ray"]}
    installed = text.partition("pip install -q -c ")[2]
    for dependency in project["dependencies"]:
        assert dependency.partition(">=")[0] in installed
        assert re.match(r"\w+", dependency)[0] in PINS


def test_the_slurm_script_parses():
    assert subprocess.run(["bash", "-n", ROOT / "examples/slurm.sh"]).returncode == 0


def test_the_gpus_that_the_autoscaler_could_add_count_and_cards_are_shared_by_memory():
    head, *workers = nodes = possible_nodes(CLUSTER)
    assert (head.cpus, workers) == (0, [Node(4, 1, 22e9)] * 8)
    jobs = load_sweeps(["fig4"], "paper", ["mode=cot_io"])[0].jobs
    assert [place(job, nodes, Limits()).gpus for job in jobs] == [0.25, 0.25, 1]
    assert place(jobs[0], nodes, Limits(gpus_per_trial=0.1)).gpus == 0.1


def test_enough_trials_are_pending_to_fill_a_large_cluster():
    cluster = Cluster([Node(0), *[Node(4, 1)] * 100], complete=True, private=False)
    assert pending_trials([Placement(gpus=0.25)] * 1000, cluster) == 400
    assert pending_trials([Placement(gpus=1)] * 1000, cluster) == 100
