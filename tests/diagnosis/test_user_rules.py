"""`~/.gpualert/rules.toml`."""

import re

import pytest

from gpualert import explain
from support.command import ROOT, gpualert, records

GOOD = """
[[rule]]
id = "good"
cause = "disk_full"
pattern = 'scratch is over its allowance'
"""
OVER = b"scratch is over its allowance\n"


@pytest.fixture
def rules(home):
    home.mkdir()
    return (home / "rules.toml").write_text


def test_the_example_in_the_manual(rules):
    manual = (ROOT / "docs" / "rules.md").read_text()
    rules(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])
    verdict = explain(b"FlexLM: no seat left for solver_gpu\n", 1)
    assert (verdict.cause, verdict.title, verdict.retry) == ("licence", "No licence free", True)
    assert verdict.advice.startswith("Every seat of solver_gpu is taken.")


def test_a_users_rule_comes_before_the_built_in_ones(rules):
    rules("""
        [[rule]]
        id = "probe"
        role = "ignore"
        pattern = '^probe: '
    """)
    assert explain(b"probe: CUDA out of memory\n").cause == "none"
    assert explain(b"model: CUDA out of memory\n").cause == "cuda_oom"


def test_a_built_in_rule_is_replaced_or_switched_off(rules, raised):
    rules("""
        [[rule]]
        id = "zero-division"
        enabled = false
        [[rule]]
        id = "time-limit"
        cause = "time_limit"
        pattern = 'out of hours'
    """)
    assert explain(raised("ZeroDivisionError: division by zero").encode()).cause == "traceback"
    assert explain(b"out of hours").cause == "time_limit"
    assert explain(b"TERM_RUNLIMIT").cause == "none"


def test_a_built_in_cause_gets_the_sites_advice(rules):
    rules('[[cause]]\nid = "oom_killer"\nadvice = "Use the bigmem partition."')
    verdict = explain(b"Exceeded job memory limit")
    assert verdict.advice == "Use the bigmem partition."
    assert verdict.title == "Killed for using too much RAM"


def test_a_pattern_without_a_keyword_names_rank_and_host(rules, steps):
    rules("""
        [[rule]]
        id = "code"
        cause = "gpu_hardware"
        pattern = '^E7 (?P<host>\\w+)/(?P<rank>\\d+)'
    """)
    verdict = explain(f"{steps(1, 9)}E7 gpu4/12\n".encode())
    assert (verdict.cause, verdict.host, verdict.rank) == ("gpu_hardware", "gpu4", 12)


@pytest.mark.parametrize(
    ("keys", "line", "reason"),
    [
        ("cause = 'nccl'\npattern = 'a(b'", 4, "bad pattern"),
        ("cause = 'nccl'\npattern = 'a*'", 4, "even an empty line"),
        ("cause = 'nccl'\npattern = '(?:a{999}){999}'", 4, "size limit"),
        ("cause = 'nickel'\npattern = 'words'", 3, "unknown cause `nickel`"),
        ("cause = 'nccl'\npatern = 'words'", 4, "unknown field `patern`"),
        ("cause = 'nccl'\npattern = 'words'\nrole = 'grave'", 5, "unknown variant `grave`"),
        ("cause = 'nccl'\npattern = 'words'\nmatches = ['word']", 5, "does not match"),
        ("cause = 'nccl'\npattern = 'words'\nexplains = ['nickel']", 5, "unknown cause"),
        ("pattern = 'words'", 2, "no `cause`"),
        ("enabled = false", 2, "no built-in rule"),
    ],
)
def test_a_bad_rule_is_named_with_its_line_and_the_others_apply(rules, keys, line, reason):
    rules(f"[[rule]]\nid = 'bad'\n{keys}\n{GOOD}")
    with pytest.warns(match=f"rules.toml, line {line}: rule `bad` is skipped: .*{reason}"):
        assert explain(OVER).cause == "disk_full"


def test_a_file_that_is_not_toml_leaves_the_built_in_rules(rules):
    rules(f"{GOOD}[[rule\n")
    result = gpualert("explain", input="CUDA out of memory")
    assert result.returncode == 0
    assert result.stdout.startswith("CUDA out of memory")
    assert "rules.toml, line 6: " in result.stderr


def test_a_wrapped_job_runs_despite_a_bad_rule_and_gets_the_good_one(rules, home):
    rules(f"[[rule]]\nid = 'bad'\n{GOOD}")
    script = "echo scratch is over its allowance; exit 3"
    result = gpualert("run", "--no-notify", "--", "sh", "-c", script)
    assert result.returncode == 3
    assert "line 2: rule `bad` is skipped" in result.stderr
    assert records(home)[0]["verdict"]["cause"] == "disk_full"
