"""`gpualert run` inside real jobs. All are started at once, since Slurm makes each wait."""

import os
import re
import signal

import pytest

from support.command import records

pytestmark = pytest.mark.xdist_group("slurm")

SLEEP = "touch ready; sleep 600 & wait"
SAVE = f'trap "echo saved; touch checkpoint; exit 0" TERM USR1; {SLEEP}'
DEAF = 'trap "" TERM; touch ready; exec sleep 600'
TIME_UP = ("scontrol", "update", "EndTime=now+1", "JobId={}")
CASES = {
    # name: the job, sbatch's options, and the command that stops it
    "limit": (SLEEP, ["--time=5", "--mem=300M"], TIME_UP),
    "limit, deaf": (DEAF, ["--time=5"], TIME_UP),
    "limit, saved": (SAVE, ["--time=5"], TIME_UP),
    "warning, saved": (SAVE, ["--time=2", "--signal=B:USR1@110"], None),
    "warning, unhandled": (SLEEP, ["--time=2", "--signal=B:USR1@110"], None),
    "scancel": (SLEEP, [], ("scancel", "{}")),
    "requeue": (SLEEP, [], ("scontrol", "requeue", "{}")),
    "preemption": (SAVE, ["--partition=low", "--exclusive"], None),
    "preemption, no output": (SLEEP, ["--partition=low", "--exclusive", "-o/dev/null"], None),
    "suspension": (SLEEP, [], ("scontrol", "suspend", "{}")),
    "killed": (SLEEP, [], None),
}


@pytest.fixture(scope="module")
def cases(plain_cluster, accounting_cluster, make_site):
    started = {}
    for name, (job, options, _) in CASES.items():
        site = make_site(accounting_cluster if "no output" in name else plain_cluster)
        script = f"{'' if name == 'killed' else 'exec '}$GA run --name fit -- sh -c '{job}'"
        started[name] = site, site.submit(script + "\nsleep 600", *options)
    for name, (site, job) in started.items():
        site.wait_for_file("ready")
        if stop := CASES[name][2]:
            site.cluster.call(*(word.format(job) for word in stop))
    for cluster in (plain_cluster, accounting_cluster):
        cluster.call("sbatch", "-p", "urgent", "--exclusive", "-o/dev/null", "--wrap=true")
    yield started
    for site, job in started.values():
        site.cluster.call("scancel", job, check=False)


@pytest.mark.parametrize(
    ("name", "cause", "evidence"),
    [
        ("scancel", "cancelled", "was cancelled with scancel"),
        ("requeue", "preempted", "was requeued"),
        ("preemption", "preempted", "was preempted"),
        ("preemption, no output", "preempted", "was preempted"),
        ("limit", "time_limit", "reached its time limit"),
        ("limit, saved", "time_limit", "reached its time limit"),
        ("warning, unhandled", "time_limit", "SIGUSR1 came with the time limit"),
    ],
)
def test_slurms_reasons_are_told_apart(cases, name, cause, evidence):
    site, job = cases[name]
    subject, body = site.read_mail(job)
    assert f"job {job}" in subject
    assert "COMPLETED" not in subject
    assert evidence in body
    assert records(site.home)[0]["verdict"]["cause"] == cause
    assert (site.folder / "checkpoint").exists() == (CASES[name][0] == SAVE)


def test_the_report_compares_what_was_requested_with_what_was_used(cases):
    site, job = cases["limit"]
    _, body = site.read_mail(job)
    assert re.search(r"Nodes +node0\d", body)
    assert re.search(r"Time +\w+ used of 1m requested", body)
    assert re.search(r"Memory +\d+ MiB used of 300 MiB requested", body)


def test_a_warning_signal_lets_the_job_checkpoint(cases):
    site, job = cases["warning, saved"]
    subject, body = site.read_mail(job)
    assert (site.folder / "checkpoint").exists()
    assert "COMPLETED" in subject
    assert "may have stopped before its work was done" in body
    assert site.cluster.states(job) == ["COMPLETED"]


def test_a_job_that_ignores_term_is_reported_before_sigkill_and_only_then(cases):
    site, job = cases["limit, deaf"]
    assert "TIMED OUT" in site.read_mail(job)[0]
    assert site.gpualert("flush").returncode == 0
    assert len(site.mail.messages) == 1
    assert "time_limit" in site.gpualert("logs").stdout


def test_a_job_suspended_on_another_node_is_not_lost(cases):
    site, _ = cases["suspension"]
    path = site.home / "logs" / records(site.home)[0]["id"] / "run.json"
    path.write_text(path.read_text().replace(f'"{os.uname().nodename}"', '"elsewhere"'))
    os.utime(path, (1e9, 1e9))
    assert site.gpualert("flush").returncode == 0
    assert not site.mail.messages
    assert "lost" in site.gpualert("logs", env={"PATH": "/nonexistent"}).stdout


def test_a_wrapper_that_got_only_sigkill_is_reported_later_with_the_reason(cases):
    """Under proctrack/cgroup, that is the fate of a wrapper behind a batch shell."""
    site, job = cases["killed"]
    os.kill(records(site.home)[0]["pid"], signal.SIGKILL)
    site.cluster.call("scancel", job)
    site.cluster.wait_for_end(job)
    site.gpualert("flush")
    _, body = site.read_mail(job)
    assert "was cancelled with scancel" in body
    assert "exec gpualert run" in body


def test_without_slurms_commands_the_mail_still_goes_out(plain_cluster, make_site):
    site = make_site(plain_cluster)
    job = site.submit(
        "PATH=/nonexistent exec $GA run -- /bin/sh -c ': >ready; exec /bin/sleep 600'"
    )
    site.wait_for_file("ready")
    plain_cluster.call("scancel", job)
    subject, body = site.read_mail(job)
    assert "CANCELLED" in subject
    assert "Slurm could not be asked" in body
