import subprocess

import pytest

from support.command import GPUALERT, gpualert, records, wait_until
from support.mail import write_config


@pytest.fixture(autouse=True)
def own_cache(warm_cache, monkeypatch):
    """The cache is deleted too, so it must not be the one that the other tests share."""
    monkeypatch.delenv("XDG_CACHE_HOME")


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_it_asks_mentions_what_waits_and_leaves_nothing(mail_server, home):
    gpualert("run", "--", "true")
    mail_server.stop()
    gpualert("run", "--", "false")
    (home / "secret.enc").touch()
    before = files(home)
    done = gpualert("uninstall")
    assert (done.returncode, files(home)) == (1, before)
    assert "2 run folders" in done.stdout
    assert "1 notification still waiting" in done.stdout
    assert gpualert("uninstall", input="y\n").returncode == 0
    assert files(home.parent) == []
    assert not home.exists()


def test_keep_logs(home):
    write_config(home, verbose=False)
    gpualert("run", "--no-notify", "--", "true")
    assert gpualert("purge", "-y", "--keep-logs").returncode == 0
    assert [path.name for path in home.iterdir()] == ["logs"]
    assert len(records(home)) == 1


def test_folders_shared_with_other_things_lose_only_ours(tmp_path, monkeypatch):
    project = tmp_path / "project"
    theirs = ["config.toml", "key.bin", "logs/20260101_120000_exp/weights.pt", "logs/train.log"]
    theirs += ["outbox/draft/letter", "rules.toml", "running/shoes", "sent/empty", "tasks/1/todo"]
    for name in theirs:
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).touch()
    monkeypatch.setenv("GPUALERT_HOME", str(project))
    gpualert("run", "--no-notify", "--", "true")
    assert files(project) != theirs
    assert gpualert("uninstall", "--yes").returncode == 0
    assert files(project) == theirs


def test_a_running_job_keeps_its_log(home):
    with subprocess.Popen([GPUALERT, "run", "--no-notify", "--", "cat"], stdin=subprocess.PIPE):
        wait_until(lambda: records(home))
        assert "1 job still running" in gpualert("uninstall", "--yes").stdout
    assert records(home)[0]["status"] == "succeeded"
