"""Turns a run's record into a report: a subject, text, HTML, JSON and a mail."""

import base64
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpualert import redact, text
from gpualert.notification import Notification
from gpualert.record import Alert, EventKind, Run
from gpualert.report import setting, trouble
from gpualert.report.document import Document, Part, Section, code, make_safe
from gpualert.report.heading import write_heading
from gpualert.report.mail import compose, shrink
from gpualert.report.page import render_html
from gpualert.report.plain import render_summary, render_text

if TYPE_CHECKING:
    from gpualert.config import Config

__all__ = ["Report", "Section", "build", "shrink"]


class Report:
    def __init__(self, run: Run, document: Document) -> None:
        self._run, self._document = run, document
        self.subject = document.heading.subject()

    def text(self, color: bool = False) -> str:
        return render_text(self._document, color)

    def html(self) -> str:
        return render_html(
            self._document, lambda p: f"data:{p.media_type};base64,{base64.b64encode(p.data)!s}"
        )

    def to_json(self) -> dict[str, Any]:
        return {**self._run, "subject": self.subject}

    def notification(self, key: str) -> Notification:
        level, summary = self._document.heading.level, render_summary(self._document)
        mail = compose(self.text(), self.html(), [])
        return Notification(key, self._run["id"], level, self.subject, summary, mail)


def build(
    run: Run,
    config: "Config",
    *,
    kind: EventKind = "finished",
    tail: str = "",
    alert: Alert | None = None,
    sections: Sequence[Section] = (),
    logs: Sequence[Path] | None = None,
    headline: str | None = None,
    files: bool = True,
) -> Report:
    redactor = redact.for_job(run["command"], config.known_secrets())
    run = run.copy()
    run["command"] = redactor.mask_command(run["command"])
    if logs is None:
        logs = [Path(run["folder"], "combined.log")] if run["folder"] else []
    last = text.screen_lines(redactor(tail))[-15:]
    parts = [
        *trouble.describe_trouble(run, kind, alert),
        *(Part(title, [code(*lines)], in_chat=True) for title, lines in sections),
        trouble.describe_warnings(run, []),
        trouble.describe_attempts(run),
        trouble.describe_past_alerts(run, alert),
        setting.describe_gpus(run),
        setting.describe_slurm(run),
        setting.describe_run(run, None, [os.fspath(log) for log in logs]),
        trouble.describe_echoes(run),
        Part("Last output", [code(*last)] if last else []),
    ]
    heading = write_heading(run, kind, alert, headline, "")
    return Report(run, make_safe(Document(heading, parts), redactor))
