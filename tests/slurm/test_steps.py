"""`srun -n N gpualert run` on three real nodes: one mail, about the task that failed first."""

import shutil

import pytest

from support.runs import OOM_LINE

pytestmark = pytest.mark.xdist_group("slurm")

ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
ECHO = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:3411"
MEET = "touch up.$SLURM_PROCID; until [ $(ls up.* | wc -l) = 6 ]; do sleep 0.2; done"


def fail_on_task_3(error, ending="exit 1"):
    """Task 3, on node02, fails. The others notice, and are quicker to exit."""
    return f"""{MEET}
if [ $SLURM_PROCID = 3 ]; then echo '{error}' >&2; touch broken; sleep 0.5; {ending}; fi
until [ -e broken ]; do sleep 0.1; done; echo '{ECHO}' >&2; exit 1"""


CASES = {
    # name: what each task does, whether the nodes share a home, and srun's options
    "success": (MEET, True, ""),
    "oom": (fail_on_task_3(OOM_LINE), True, "--kill-on-bad-exit"),
    "hardware": (fail_on_task_3(ECC), True, ""),
    "killed": (fail_on_task_3(OOM_LINE, "kill -9 $PPID $$"), True, ""),
    "cancelled": (f"{MEET}; touch ready; sleep 600", True, ""),
    "apart, success": (MEET, False, ""),
    "apart, oom": (fail_on_task_3(OOM_LINE), False, ""),
    "apart, all fail": (f"{MEET}; echo '{OOM_LINE}'; exit 1", False, ""),
    "apart, one fails": (f"{MEET}; [ $SLURM_PROCID != 5 ]", False, ""),
    "apart, cancelled": (f"{MEET}; touch ready; sleep 600", False, ""),
}


@pytest.fixture(scope="module")
def run_step(plain_cluster, make_site):
    def run(name):
        task, shared, options = CASES[name]
        site = make_site(plain_cluster)
        (site.folder / "task.sh").write_text(task)
        for node in ("node01", "node02", "node03"):
            shutil.copytree(site.home, site.folder / node)
        home = "" if shared else "GPUALERT_HOME=$PWD/$SLURMD_NODENAME"
        script = f"srun {options} sh -c '{home} exec $GA run -- sh task.sh'"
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


def test_a_hardware_fault_comes_with_the_command_that_avoids_the_node(run_step):
    site, job = run_step("hardware")
    _, body = site.read_mail(job)
    assert f"sbatch --exclude=spare,node02 {site.folder}/job.sh" in body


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
    ],
)
def test_without_a_shared_home_there_is_no_flood_and_no_silence(apart, name, expected):
    site, job = apart[name]
    subject, body = site.read_mail(job)
    assert expected in subject
    assert "Only 2 of 6 tasks can be seen" in body
    assert site.cluster.call("squeue", "-hj", job, "-t", "all", "-o", "%k").startswith("my words")
