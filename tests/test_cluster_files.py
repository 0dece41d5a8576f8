"""cluster.yaml against moto, and the KubeRay and Slurm files against stub commands."""

import copy
import os
import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import boto3
import moto
import pytest
import yaml
from helpers import ROOT
from packaging.requirements import Requirement
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler._private.util import prepare_config, validate_config

from cotsweep.engine.progress import Placement
from cotsweep.engine.runners.cluster import Cluster, possible_nodes
from cotsweep.engine.runners.context import Limits, Node, place
from cotsweep.engine.runners.tune import pending_trials
from cotsweep.sweep import load_sweeps

CLUSTER = yaml.safe_load((ROOT / "cluster.yaml").read_text())
MANUAL = (ROOT / "docs/cluster.md").read_text()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PINS = dict(re.findall(r"^(\S+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE))


def test_cluster_yaml_meets_rays_schema():
    filled = prepare_config(copy.deepcopy(CLUSTER))  # as `ray up` does
    validate_config(filled)
    with pytest.raises(Exception, match="idle_timeout"):
        validate_config(filled | {"idle_timeout": 3})


def test_the_head_trains_nothing_and_workers_are_spot():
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


@pytest.fixture
def ec2(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))  # Ray writes a key pair there
    monkeypatch.setenv("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
    with moto.mock_aws():
        for role in re.search(r"for role in (.*); do", MANUAL)[1].split():
            boto3.client("iam").create_instance_profile(InstanceProfileName=role)
        yield boto3.client("ec2", CLUSTER["provider"]["region"])


def narrow_ssh_as_the_manual_says(ec2, text):
    name = re.search(r"create-security-group --group-name (\S+)", MANUAL)[1]
    group = ec2.create_security_group(GroupName=name, Description=name)["GroupId"]
    for line in re.findall(r"authorize-security-group-ingress (.*)", MANUAL):
        words = shlex.split(line.replace("$GROUP", group).replace("$MY_ADDRESS", "203.0.113.7"))
        given = dict(zip(words[::2], words[1::2], strict=True))
        rule = {"IpProtocol": given["--protocol"]}
        if "--cidr" in given:
            port, ranges = int(given["--port"]), [{"CidrIp": given["--cidr"]}]
            rule |= {"FromPort": port, "ToPort": port, "IpRanges": ranges}
        else:
            rule["UserIdGroupPairs"] = [{"GroupId": given["--source-group"]}]
        ec2.authorize_security_group_ingress(GroupId=given["--group-id"], IpPermissions=[rule])
    return text.replace("# SecurityGroupIds: [YOUR_GROUP]", f"SecurityGroupIds: [{group}]")


@pytest.mark.filterwarnings("ignore:Could not find AMI")
@pytest.mark.parametrize("ssh_from", ["0.0.0.0/0", "203.0.113.7/32"])
def test_ray_launches_a_head_and_a_worker_with_only_ssh_open(ec2, ssh_from):
    text = (ROOT / "cluster.yaml").read_text()
    if ssh_from != "0.0.0.0/0":
        text = narrow_ssh_as_the_manual_says(ec2, text)
    config = AWSNodeProvider.bootstrap_config(prepare_config(yaml.safe_load(text)))
    provider = AWSNodeProvider(config["provider"], config["cluster_name"])
    for kind in config["available_node_types"].values():
        provider.create_node(kind["node_config"], {}, 1)

    machines = [r["Instances"][0] for r in ec2.describe_instances()["Reservations"]]
    assert [m["InstanceType"] for m in machines] == ["m6i.large", "g5.xlarge"]
    (group,) = {g["GroupId"] for m in machines for g in m["SecurityGroups"]}
    rules = ec2.describe_security_groups(GroupIds=[group])["SecurityGroups"][0]["IpPermissions"]
    outside = [(r["FromPort"], r["ToPort"], ip["CidrIp"]) for r in rules for ip in r["IpRanges"]]
    inside = [(r["IpProtocol"], g["GroupId"]) for r in rules for g in r["UserIdGroupPairs"]]
    assert (outside, inside) == ([(22, 22, ssh_from)], [("-1", group)])


@pytest.mark.parametrize("name", ["cluster.yaml", "examples/kuberay.yaml"])
def test_the_machines_get_the_projects_pinned_dependencies(name):
    text = " ".join(yaml.dump(yaml.safe_load((ROOT / name).read_text()), width=999).split())
    assert set(re.findall(r"rayproject/ray:([\d.]+)", text)) == {PINS["ray"]}
    installed = text.partition("pip install -q -c ")[2]
    for dependency in PROJECT["dependencies"]:
        assert dependency.partition(">=")[0] in installed
        assert re.match(r"\w+", dependency)[0] in PINS


@pytest.mark.parametrize(
    ("name", "oldest"), [("ray", "2.61.0"), ("torch", "2.11.0"), ("transformers", "5.17.0")]
)
def test_no_release_after_the_tested_ones_is_allowed(name, oldest):
    (allowed,) = [r.specifier for r in map(Requirement, PROJECT["dependencies"]) if r.name == name]
    major, minor, _ = PINS[name].split(".")
    later = f"{major}.{int(minor) + 1}.0"
    assert [version in allowed for version in (oldest, PINS[name], later)] == [True, True, False]


def run_with_stubs(command, stubs, **variables):
    """Each stub is a line of shell. Returns how the command ended, and the stubs' calls."""
    Path("stubs").mkdir(exist_ok=True)
    Path("calls").write_text("")
    for name, line in stubs.items():
        Path("stubs", name).write_text(f'#!/bin/bash\necho "{name} $*" >>calls\n{line}\n')
        Path("stubs", name).chmod(0o755)
    env = os.environ | variables | {"PATH": f"{Path('stubs').resolve()}:{os.environ['PATH']}"}
    ended = subprocess.run(["bash", *command], env=env, capture_output=True, text=True, timeout=60)
    return ended, Path("calls").read_text()


def test_kuberay_makes_a_token_and_starts_ray_only_after_the_install():
    spec = yaml.safe_load((ROOT / "examples/kuberay.yaml").read_text())["spec"]
    assert (spec["authOptions"], spec["rayVersion"]) == ({"mode": "token"}, PINS["ray"])
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        (install,) = group["template"]["spec"]["containers"][0]["command"]
        joined = f"{install} && ulimit -n 256; ray start"  # as the operator does
        for pip, starts in (("true", True), ("false", False)):
            _, calls = run_with_stubs(["-c", joined], {"sudo": "", "pip": pip, "ray": ""})
            assert ("ray start" in calls) == starts


def run_slurm_script(ray, wait_seconds):
    stubs = {
        "scontrol": "printf 'one\\ntwo\\nthree\\n'",
        "openssl": "echo the-token",
        "srun": 'while [[ $1 == --* ]]; do shift; done; exec "$@"',
        "ray": ray,
        "cotsweep": 'echo "$RAY_AUTH_MODE $RAY_AUTH_TOKEN $RAY_TMPDIR"',
    }
    job = {"ID": "12345", "NODELIST": "nodes", "NUM_NODES": "3"}
    variables = {f"SLURM_JOB_{name}": value for name, value in job.items()}
    variables |= {"SLURM_CPUS_PER_TASK": "4", "HEAD_WAIT_SECONDS": str(wait_seconds)}
    return run_with_stubs([ROOT / "examples/slurm.sh", "paper"], stubs, **variables)


def test_slurm_starts_the_head_then_the_other_nodes_and_runs_with_a_token():
    ended, calls = run_slurm_script("", wait_seconds=300)
    assert (ended.returncode, ended.stdout) == (0, "token the-token /tmp/cotsweep-12345\n")
    assert re.search("srun .*--nodelist=one .* ray start .*--head --port=22345", calls)
    assert re.search("srun --nodes=2 .*--exclude=one .* ray start .*--address=one:22345", calls)
    assert "cotsweep run paper --address one:22345" in calls
    assert "the-token" not in calls  # other users can read command lines


@pytest.mark.parametrize(
    ("ray", "wait_seconds"),
    [("exit 1", 300), ("[[ $1 == start ]] && exec sleep 100; exit 1", 1)],
    ids=["exits", "hangs"],
)
def test_slurm_gives_up_on_a_head_that_does_not_start(ray, wait_seconds):
    ended, calls = run_slurm_script(ray, wait_seconds)
    assert (ended.returncode, "cotsweep run" in calls) == (1, False)
    assert "did not start on one" in ended.stderr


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
