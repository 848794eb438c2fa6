"""Whose files MailProg may read, as root and as an unprivileged SlurmUser. It needs no Slurm."""

import os
import pickle
import pwd
import shutil
import tempfile
from pathlib import Path

import pytest

from gpualert.slurm.jobs import Job
from gpualert.slurm.owner import Owner
from support.jobs import needs_linux, needs_root

pytestmark = [needs_root, needs_linux]

OWNER, SLURM, LAB = 61001, 61002, 61003


@pytest.fixture
def top():
    path = Path(tempfile.mkdtemp())  # pytest's own folders are closed to other users.
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)


def place(path, user, group, mode):
    os.chown(path, user, group)
    path.chmod(mode)


def read_as(reader, path, groups):
    """What a MailProg that runs as `reader` gets of the output file `path`."""
    job = Job("7", "7", "FAILED", uid=OWNER, directory="/", stdout=str(path))
    answer, tell = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.setgroups([])
            os.setgid(reader)
            os.setuid(reader)
            logs = Owner(OWNER, OWNER, groups).read_logs(job)
            os.write(tell, pickle.dumps(([log.data for log in logs.values()], os.geteuid())))
        finally:
            os._exit(0)
    os.close(tell)
    with open(answer, "rb") as pipe:
        found, afterwards = pickle.load(pipe)
    os.waitpid(child, 0)
    assert afterwards == reader
    return found


@pytest.mark.parametrize("reader", [0, SLURM])
@pytest.mark.parametrize("through_link", [False, True])
@pytest.mark.parametrize(
    ("folder", "file", "groups", "is_read"),
    [
        # The user, group and mode of the folder and of the file, and the owner's groups.
        ((OWNER, OWNER, 0o755), (OWNER, OWNER, 0o644), [OWNER], True),
        ((OWNER, OWNER, 0o711), (OWNER, OWNER, 0o644), None, True),
        ((SLURM, LAB, 0o750), (OWNER, OWNER, 0o644), [OWNER, LAB], True),
        ((SLURM, LAB, 0o750), (OWNER, OWNER, 0o644), [OWNER], False),
        ((SLURM, LAB, 0o705), (OWNER, OWNER, 0o644), [OWNER, LAB], False),
        ((SLURM, LAB, 0o705), (OWNER, OWNER, 0o644), None, False),
        ((SLURM, SLURM, 0o700), (OWNER, OWNER, 0o644), [OWNER], False),
        ((OWNER, OWNER, 0o755), (SLURM, SLURM, 0o600), [OWNER], False),
        ((OWNER, OWNER, 0o755), (OWNER, SLURM, 0o040), [OWNER], False),
    ],
)
def test_a_file_is_read_only_if_the_owner_could(
    top, reader, through_link, folder, file, groups, is_read
):
    (top / "folder").mkdir()
    (path := top / "folder" / "out").write_text("output")
    place(path, *file)
    place(path.parent, *folder)
    if through_link:
        (top / "link").symlink_to(path)
        path = top / "link"
    assert read_as(reader, path, groups) == [b"output"] * is_read


@pytest.mark.parametrize("reader", [0, SLURM])
@pytest.mark.parametrize("swapped", ["folder", "folder/out"])
def test_a_link_that_appears_after_the_path_was_resolved_is_not_followed(
    top, monkeypatch, reader, swapped
):
    (top / "closed").mkdir()
    (top / "closed" / "out").write_text("output")
    place(top / "closed" / "out", OWNER, OWNER, 0o644)
    place(top / "closed", SLURM, SLURM, 0o700)
    (top / swapped).parent.mkdir(exist_ok=True)
    (top / swapped).symlink_to(top / swapped.replace("folder", "closed"))
    monkeypatch.setattr(os.path, "realpath", lambda path: path)
    assert read_as(reader, top / "folder" / "out", [OWNER]) == []


def test_groups_come_from_the_host_and_may_be_unknown():
    user = pwd.getpwnam("nobody")
    found = Owner.look_up(user.pw_name, user.pw_uid, LAB).groups
    assert set(found) == {LAB, *os.getgrouplist(user.pw_name, user.pw_gid)}
    assert Owner.look_up("no-such-user", OWNER, OWNER).groups is None
