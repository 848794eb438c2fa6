"""`srun -n N gpualert run` on three real nodes: one mail, about the task that failed first."""

import json
import os
import shutil
import signal

import pytest

from support.command import records, wait_until
from support.runs import OOM_LINE

pytestmark = pytest.mark.xdist_group("slurm steps")

ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
ECHO = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:3411"
MEET = "touch up.$SLURM_PROCID; until [ $(ls up.* | wc -l) = 6 ]; do sleep 0.2; done"


def fail_on_task_3(error, ending="exit 1", others_await="broken"):
    """Task 3, on node02, fails. The others notice, and are quicker to exit."""
    return f"""{MEET}
if [ $SLURM_PROCID = 3 ]; then echo '{error}' >&2; touch broken; sleep 0.5; {ending}; fi
until [ -e {others_await} ]; do sleep 0.1; done; echo '{ECHO}' >&2; exit 1"""


SHARING = {
    "home": "exec",
    "nothing": "GPUALERT_HOME=$PWD/$SLURMD_NODENAME exec",
    # The same path is another folder on each node, as on nodes with disks of their own.
    "tasks_dir": "GPUALERT_SLURM_TASKS_DIR=$PWD/meeting exec unshare --mount sh own_home.sh",
}
OWN_HOME = 'mount --bind $SLURMD_NODENAME .gpualert && exec "$@"'
CASES = {
    # name: what each task does, what the nodes share, and srun's options
    "success": (MEET, "home", ""),
    "oom": (fail_on_task_3(OOM_LINE), "home", "--kill-on-bad-exit"),
    "hardware": (fail_on_task_3(ECC), "home", "--output=task-%t.out"),
    "killed": (fail_on_task_3(OOM_LINE, "kill -9 $PPID $$"), "home", ""),
    "cancelled": (f"{MEET}; touch ready; sleep 600", "home", ""),
    "apart, success": (MEET, "nothing", ""),
    "apart, oom": (fail_on_task_3(OOM_LINE), "nothing", ""),
    "apart, all fail": (f"{MEET}; echo '{OOM_LINE}'; exit 1", "nothing", ""),
    "apart, one fails": (f"{MEET}; [ $SLURM_PROCID != 5 ]", "nothing", ""),
    "apart, cancelled": (f"{MEET}; touch ready; sleep 600", "nothing", ""),
    "apart but meeting, success": (f"{MEET}; [ $SLURM_PROCID -lt 4 ] || sleep 1", "tasks_dir", ""),
    "apart but meeting, oom": (fail_on_task_3(OOM_LINE), "tasks_dir", ""),
    "sender killed": (fail_on_task_3(OOM_LINE, "exit 1", "go"), "home", ""),
}


@pytest.fixture(scope="module")
def run_step(plain_cluster, make_site):
    def run(name):
        task, shared, options = CASES[name]
        site = make_site(plain_cluster)
        (site.folder / "task.sh").write_text(task)
        for node in ("node01", "node02", "node03"):
            shutil.copytree(site.home, site.folder / node)
        (site.folder / "own_home.sh").write_text(OWN_HOME)
        script = f"srun {options} sh -c '{SHARING[shared]} $GA run -- sh task.sh'"
        layout = ("-N3", "--ntasks-per-node=2", "--exclude=spare", "--comment=my words")
        return site, site.submit(script, *layout)

    return run


@pytest.fixture(scope="module")
def apart(run_step):
    """These wait on one another for some seconds, so they run side by side."""
    return {name: run_step(name) for name in CASES if name.startswith("apart")}


def test_a_successful_step_is_one_mail(run_step):
    site, job = run_step("success")
    subject, body = site.read_mail(job)
    assert "COMPLETED" in subject
    assert "6 tasks (0-5) on node01, node02, node03: succeeded" in body


@pytest.mark.parametrize("name", ["oom", "killed"])
def test_the_first_to_fail_is_named_and_the_rest_are_echoes(run_step, name):
    site, job = run_step(name)
    subject, body = site.read_mail(job)
    assert "CUDA out of memory, rank 3" in subject
    assert "node02" in subject
    assert "First to fail: task 3 on node02" in body
    assert "5 tasks (0-2,4-5)" in body
    site.gpualert("flush")
    assert len(site.mail.messages) == 1


def test_sixty_four_tasks_are_one_mail_and_one_row_in_the_history(plain_cluster, make_site):
    site = make_site(plain_cluster)
    task = fail_on_task_3(OOM_LINE).replace("= 6 ]", "= 64 ]").replace("sleep 0.", "sleep 1.")
    (site.folder / "task.sh").write_text(task)
    job = site.submit("srun -n 64 $GA run -- sh task.sh", "-N3", "-n64")
    subject, body = site.read_mail(job)
    assert "CUDA out of memory, rank 3" in subject
    assert "First to fail: task 3 on node01" in body
    row = json.loads(site.gpualert("logs", "--json").stdout)
    assert (row["cause"], row["slurm_task"], row["slurm_tasks"]) == ("cuda_oom", 3, 64)
    assert len(site.gpualert("logs", "--json", "--tasks", "-n0").stdout.splitlines()) == 64
    assert "First to fail: task 3 on node01" in site.gpualert("show").stdout


def test_another_node_sends_when_the_sender_is_killed(run_step):
    site, job = run_step("sender killed")
    wait_until(lambda: list(site.home.glob("tasks/*/claim.*")), 90)
    sender = next(run for run in records(site.home) if run["slurm"]["task"] == 3)
    os.kill(sender["pid"], signal.SIGKILL)
    (site.folder / "go").touch()
    assert "First to fail: task 3 on node02" in site.read_mail(job)[1]
    site.gpualert("flush")
    assert len(site.mail.messages) == 1


def test_a_hardware_fault_comes_with_the_command_that_avoids_the_node(run_step):
    site, job = run_step("hardware")
    _, body = site.read_mail(job)
    assert f"sbatch --exclude=spare,node02 {site.folder}/job.sh" in body
    outputs = [f"task-{task}.out" for task in range(6)]
    verdict = json.loads(site.gpualert("explain", "--together", "--json", *outputs).stdout)
    assert (verdict["cause"], verdict["source"]) == ("gpu_hardware", "task-3.out")


def test_the_command_to_resubmit_works(accounting_cluster, make_site):
    site = make_site(accounting_cluster)
    script = f"[ -e once ] && exit; touch once; exec $GA run -- sh -c 'echo {ECC}; exit 1'"
    job = site.submit(script, "--time=7")
    command = next(line for line in site.read_mail(job)[1].splitlines() if " && sbatch " in line)
    again = site.cluster.call("sh", "-c", command, cwd="/").split()[-1]
    site.cluster.wait_for_end(again)
    state, place = site.cluster.call("squeue", "-hj", again, "-tall", "-o%T %N").split()
    assert state == "COMPLETED"
    assert place != records(site.home)[0]["slurm"]["node"]


def test_a_cancelled_step_blames_no_task(run_step, apart):
    for site, job in (run_step("cancelled"), apart["apart, cancelled"]):
        site.wait_for_file("ready")
        site.cluster.call("scancel", job)
        subject, body = site.read_mail(job)
        assert "CANCELLED" in subject
        assert "First to fail" not in body


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("apart, success", "COMPLETED"),
        ("apart, oom", "CUDA out of memory, rank 3"),
        ("apart, all fail", "CUDA out of memory"),
        ("apart, one fails", "FAILED"),
        ("apart but meeting, success", "COMPLETED"),
        ("apart but meeting, oom", "CUDA out of memory, rank 3"),
    ],
)
def test_without_a_shared_home_there_is_no_flood_and_no_silence(apart, name, expected):
    site, job = apart[name]
    subject, body = site.read_mail(job)
    assert expected in subject
    assert "Only 2 of 6 tasks can be seen" in body
    assert site.cluster.call("squeue", "-hj", job, "-t", "all", "-o", "%k").startswith("my words")
