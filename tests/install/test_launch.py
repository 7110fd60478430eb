"""The launch scripts, with stand-ins for Slurm, gcloud and boltz itself."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from absl import flags
from project import ROOT

from boltz.cli.train import train

SCRIPTS = ROOT / "scripts"
AWKWARD = "--data=it's a $file.csv"
STAND_INS = {
    "boltz": """
        printf "%s\\n" "$@" > "boltz-${SLURM_PROCID:-0}"
        echo "${CPUS:-}" > cpus
        exit "$STATUS"
    """,
    # It gives each task its place. Like that of Slurm 22.05, it heeds only its own --cpus-per-task.
    "srun": """
        case $1 in --cpus-per-task=*) export CPUS=${1#*=}; shift;; esac
        export SLURM_NTASKS=${SLURM_NTASKS:-$SLURM_JOB_NUM_NODES}
        for i in $(seq 0 $((SLURM_NTASKS - 1))); do SLURM_PROCID=$i "$@"; status=$?; done
        exit $status
    """,
    "scontrol": """
        if [ "$*" = "show hostnames a[1-2]" ]; then exec printf "a1\\na2\\n"; fi
        echo "$@" > scontrol
    """,
    # A command sent by ssh gets none of the sender's variables, and reads no profile.
    "gcloud": """
        echo "${@:1:$#-1}" > gcloud
        last=${!#}
        exec env -i HOME="$PWD" PATH=/usr/bin:/bin STATUS="$STATUS" bash -c "${last#--command=}"
    """,
}


@pytest.fixture(autouse=True)
def stand_ins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / ".local/bin").mkdir(parents=True)
    for name, body in STAND_INS.items():
        (folder / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)


def batch_variables(script):
    """Those of sbatch's manual. Some exist only if the script has the option that they repeat."""
    options = dict(re.findall(r"^#SBATCH --([\w-]+)=(\S+)", script.read_text(), re.MULTILINE))
    if not options:
        return {}
    given = {"JOB_ID": "41007", "JOB_NUM_NODES": options.get("nodes", "1"), "PROCID": "0"}
    given["JOB_NODELIST"] = {"1": "a1", "2": "a[1-2]"}[given["JOB_NUM_NODES"]]
    if "array" in options:
        given |= {"ARRAY_JOB_ID": "41000", "ARRAY_TASK_ID": "3"}
    for name in options.keys() & {"ntasks", "ntasks-per-node", "cpus-per-task"}:
        given[name.upper().replace("-", "_")] = options[name]
    return {f"SLURM_{name}": value for name, value in given.items()}


def launch(script, *arguments, status=0):
    environment = {"PATH": os.environ["PATH"], "STATUS": str(status)}
    environment |= batch_variables(SCRIPTS / script)
    return subprocess.run([SCRIPTS / script, *arguments], env=environment, timeout=60).returncode


def received(task=0):
    """The flags that a task was given, as `boltz train` reads them."""
    train.define(values := flags.FlagValues())
    assert values(Path(f"boltz-{task}").read_text().splitlines()) == ["train"]
    assert values.data == AWKWARD.removeprefix("--data=")
    return values


def test_each_task_of_an_array_has_its_own_seed_and_folder():
    assert launch("slurm_array.sbatch", "my runs", AWKWARD) == 0
    assert (received().workdir, received()["config.seed"].value) == ("my runs/seed-3", 3)
    assert Path("cpus").read_text() == "4\n"


def test_each_node_is_told_its_place():
    assert launch("slurm_hosts.sbatch", "--workdir=w", AWKWARD) == 0
    places = [(x.coordinator, x.num_processes, x.process_id) for x in map(received, (0, 1))]
    assert places == [("a1:21007", 2, 0), ("a1:21007", 2, 1)]


@pytest.mark.parametrize(("script", "job"), [("array", "41000_3"), ("hosts", "41007")])
def test_only_the_time_limit_requeues_a_job(script, job):
    script = f"slurm_{script}.sbatch"
    for status in (0, 1, 2, 128 + signal.SIGTERM):
        assert launch(script, "w", status=status) == status
        assert not Path("scontrol").exists()
    assert launch(script, "w", status=128 + signal.SIGUSR1) == 0
    assert Path("scontrol").read_text() == f"requeue {job}\n"


def test_every_tpu_host_gets_the_command():
    assert launch("tpu_train", "pod", "zone-a", "--workdir=w", AWKWARD, status=2) == 2
    assert Path("gcloud").read_text() == "compute tpus tpu-vm ssh pod --zone=zone-a --worker=all\n"
    assert received().detect_cluster
