"""The launch scripts, with stand-ins for Slurm, gcloud and boltz itself."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from absl import flags

from boltz.cli.train import train

SCRIPTS = Path(__file__).parent.parent / "scripts"
AWKWARD = "--data=it's a $file.csv"
STAND_INS = {
    "boltz": 'printf "%s\\n" "$@" > "boltz-${SLURM_PROCID:-0}"; exit "$STATUS"',
    "srun": 'for i in $(seq 0 $((SLURM_NTASKS - 1))); do SLURM_PROCID=$i "$@"; s=$?; done; exit $s',
    "scontrol": 'if [ "$1" = show ]; then printf "a1\\na2\\n"; else echo "$@" > scontrol; fi',
    "gcloud": 'echo "${@:1:$#-1}" > gcloud; last=${!#}; exec bash -c "${last#--command=}"',
}
SLURM = {"JOB_ID": "41007", "ARRAY_JOB_ID": "41000", "ARRAY_TASK_ID": "3", "JOB_NODELIST": "a[1-2]"}


@pytest.fixture(autouse=True)
def stand_ins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bin").mkdir()
    for name, body in STAND_INS.items():
        Path("bin", name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    for name in ("BOLTZ_REMOTE", "SLURM_PROCID"):
        monkeypatch.delenv(name, raising=False)
    for name, value in SLURM.items():
        monkeypatch.setenv(f"SLURM_{name}", value)


def launch(script, *arguments, status=0, tasks=1):
    environment = {**os.environ, "STATUS": str(status), "SLURM_NTASKS": str(tasks)}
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


def test_each_node_is_told_its_place():
    assert launch("slurm_hosts.sbatch", "--workdir=w", AWKWARD, tasks=2) == 0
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
