import json

import pytest

from support.command import gpualert
from support.runs import make_event


@pytest.fixture
def send_event():
    """Hand the front end one event, as the core does. The result has the parsed `reply`."""

    def send(run, kind="finished", process=None, **fields):
        event = json.dumps(make_event(run, kind, **fields))
        done = gpualert("_event", input=event, **(process or {}))
        assert done.returncode == 0, done.stderr
        done.reply = json.loads(done.stdout)
        return done

    return send
