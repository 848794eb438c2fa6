"""False live alerts: the healthy logs of a corpus, played through `gpualert run`.

    pytest bench/test_live_replay.py --corpus=FOLDER

The wrapper looks at the loss a few times a second, so a quick replay would hide a NaN that a real
job showed for minutes. This one holds still after each line that says "nan" or "inf". The logs
carry no timing, so stalls are not replayed.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.command import gpualert, records

PLAYER = r"""
import re, sys, time
for line in open(sys.argv[1], "rb").read().splitlines(keepends=True):
    sys.stdout.buffer.write(line)
    sys.stdout.buffer.flush()
    if re.search(rb"(?i)(?<![a-z])(nan|inf|infinity)(?![a-z])", line):
        time.sleep(0.6)
"""
# It recovers, so only an alert raised while it ran can show it.
CONTROL = "".join(f"step {n} loss {'nan' if 5 < n < 11 else 0.5}\n" for n in range(20)).encode()


def replay(name, log):
    Path(name).write_bytes(log)
    job = [sys.executable, "-c", PLAYER, name]
    gpualert("run", "--no-notify", "--", *job, text=False, timeout=None, check=True)


@pytest.mark.benchmark(group="live replay")
@pytest.mark.timeout(900)
def test_healthy_logs_raise_no_alert(benchmark, report, corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logs = {sample.id: sample.log for sample in corpus if sample.cause == "none"}
    if not logs:
        pytest.skip("this corpus has no healthy logs")
    played = {**logs, "control": CONTROL}
    with ThreadPoolExecutor(8) as pool:
        benchmark.pedantic(lambda: list(pool.map(replay, played, played.values())))
    runs = records(tmp_path)
    alerted = [run["command"][-1] for run in runs if run["alerts"]]
    report(healthy_logs=len(logs), false_alerts=len(set(alerted) - {"control"}))
    assert len(runs) == len(played)
    assert alerted == ["control"]
