"""`gpualert.run()`."""

import signal

import pytest

import gpualert
from support.jobs import python


def test_a_failure_is_a_typed_result(capfd):
    handler = signal.getsignal(signal.SIGINT)
    result = gpualert.run(python("print('live'); 1 / 0"), notify=False, quiet=True)
    assert (result.ok, result.exit_code, result.status) == (False, 1, "failed")
    assert result.verdict == gpualert.explain(result.folder / "combined.log", exit_code=1)
    assert result.verdict.cause == "div_zero"
    assert capfd.readouterr().out == "live\n"
    assert signal.getsignal(signal.SIGINT) is handler


def test_options_reach_the_wrapper(mail_server, tmp_path):
    job = python("open('out.dat', 'w').write('1'); time.sleep(60)")
    options = {"name": "-odd name", "attach": ["*.dat"], "email_to": "other@example.org"}
    result = gpualert.run(job, timeout=1.5, cwd=tmp_path / "work", **options)
    assert (result.exit_code, result.status) == (124, "timed_out")
    mail = mail_server.only()
    assert "-odd name" in mail.subject and mail.to[0][1] == "other@example.org"
    assert any("out.dat" in attachment["filename"] for attachment in mail.attachments)


@pytest.mark.parametrize("arguments", [{"command": "ls -l"}, {"command": ["ls"], "stall": "soon"}])
def test_bad_arguments_raise(arguments):
    with pytest.raises(ValueError):
        gpualert.run(**arguments)


def test_a_job_that_exits_2_is_not_a_bad_option():
    assert gpualert.run(["sh", "-c", "exit 2"], notify=False).exit_code == 2
