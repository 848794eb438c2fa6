"""`gpualert prune` and `history.keep_days`."""

import json
import os
import time
from pathlib import Path

import pytest

from support.command import gpualert
from support.mail import write_config
from support.runs import make_event, write_run


@pytest.fixture
def aged(home):
    def write(days, status="failed", **fields):
        return write_run(home, status, started=time.time() - days * 86400, **fields)

    return write


def remaining(home):
    return {path.name for path in home.glob("logs/2*")}


def finish(run):
    assert gpualert("_event", input=json.dumps(make_event(run))).returncode == 0


def test_it_deletes_by_age_or_count_and_only_when_told_to(home, aged):
    new, middle, old = (aged(days)["id"] for days in (1, 10, 40))
    assert gpualert("prune", "--yes").returncode == 2
    assert "--yes" in gpualert("prune", "--older-than", "30d").stderr
    assert old in gpualert("prune", "--older-than", "30d", "--dry-run").stdout
    assert remaining(home) == {new, middle, old}
    assert "Deleted 1 run" in gpualert("prune", "--older-than", "30d", "--yes").stdout
    assert remaining(home) == {new, middle}
    gpualert("prune", "--keep", "1", "--yes")
    assert remaining(home) == {new}


def test_it_spares_live_owed_recently_ended_and_newer_runs(home, mail_server, aged):
    live, long, owed, waiting, newer = (
        aged(40, "running"),
        aged(40, ended=time.time() - 60),
        *(aged(40) for _ in range(3)),
    )
    mail_server.stop()
    finish(waiting)
    (home / "running").mkdir(exist_ok=True)
    (home / "running" / owed["id"]).symlink_to(owed["folder"])
    Path(newer["folder"], "run.json").write_text('{"format": 99}')
    for run in (owed, newer):
        for file in Path(run["folder"]).iterdir():
            os.utime(file, (run["ended"],) * 2)
    aged(40)
    said = gpualert("prune", "--older-than", "30d", "--yes").stdout
    assert remaining(home) == {run["id"] for run in (live, long, owed, waiting, newer)}
    assert "Keeping 2 runs: a notification is still owed" in said


def test_it_follows_no_link_and_leaves_other_files(home, aged, tmp_path):
    (tmp_path / "slurm-7.out").write_text("output")
    Path(aged(40)["folder"], "link").symlink_to(tmp_path)
    (home / "logs" / "20200101_000000_abcdef01").symlink_to(tmp_path / "work")
    (home / "logs" / "thesis").mkdir()
    gpualert("prune", "--keep", "0", "--yes")
    assert [path.name for path in (home / "logs").iterdir()] == ["thesis"]
    assert (tmp_path / "slurm-7.out").exists()
    assert (tmp_path / "work").exists()


def test_runs_prune_only_with_keep_days(home, aged):
    old, new = aged(40), aged(1)
    finish(new)
    assert remaining(home) == {old["id"], new["id"]}
    write_config(home, history={"keep_days": 30})
    finish(new)
    assert remaining(home) == {new["id"]}
