"""Sending a story, or printing it where nothing is to be sent."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gpualert import delivery
from gpualert.config import Config
from gpualert.events import console
from gpualert.events.story import Story, compose
from gpualert.history.records import add_notes, replace_file
from gpualert.record import may_hide_failure

ENDINGS = ("terminating", "finished", "lost")


def is_dry(story: Story, config: Config) -> bool:
    return story.run["options"]["dry_run"] or config.dry_run


def will_send(story: Story, config: Config) -> bool:
    recipients = story.run["options"]["email_to"]
    return not is_dry(story, config) and delivery.is_configured(config, recipients)


def muted_by(story: Story, config: Config) -> str | None:
    """The setting that keeps this story from being sent. An alert counts as a failure."""
    if story.kind in ("started", "progress"):
        return None
    if story.run["status"] == "succeeded" and not may_hide_failure(story.run):
        return None if config.email.notify_on_success else "notify_on_success"
    return None if config.email.notify_on_failure else "notify_on_failure"


def tell(
    story: Story,
    config: Config,
    on_spooled: Callable[[], None] | None = None,
    show: Callable[[str], None] | None = None,
) -> bool:
    """Send the story and say where it went, or `show` its report on a dry run or unconfigured.

    By default the report is shown below the job's own output.
    Returns False if it was to be sent and is neither sent nor waiting.
    """
    options = story.run["options"]
    notification, report = compose(story, config)
    text = report.text() if report else notification.summary
    kept = _keep(story, text)
    if not will_send(story, config):
        if show and not options["quiet"]:
            show(text)
        elif not options["quiet"]:
            console.write("\n" + (report.below_output(console.has_color()) if report else text))
        where = f" The report is in {kept}." if kept else ""
        if not is_dry(story, config):
            console.note(f"nothing was sent: set up delivery with `gpualert config --init`.{where}")
        elif not options["quiet"]:
            console.note(f"dry run: nothing was sent.{where}")
        return True

    results = delivery.deliver(
        notification, config, recipients=options["email_to"], on_spooled=on_spooled
    )
    for result in results:
        if result.state != "sent" or not options["quiet"]:
            console.note(result.describe())
    if (options["verbose"] or config.verbose) and not options["quiet"]:
        console.note(f"subject: {notification.subject}")
        for part in notification.mail.iter_attachments():
            console.note(f"attached: {part.get_filename()}")
        if kept:
            console.note(f"report: {kept}")
    return not results or any(result.state != "refused" for result in results)


def _keep(story: Story, text: str) -> Path | None:
    """Store the report of an ending in the run folder, if the disk allows."""
    folder = story.run["folder"]
    if folder and story.kind in ENDINGS:
        with suppress(OSError):
            if story.sections or story.headline or story.logs is not None:
                sections = list(story.sections)
                add_notes(
                    folder, {"sections": sections, "headline": story.headline, "logs": story.logs}
                )
            replace_file(path := Path(folder, "report.txt"), text)
            return path
    return None
