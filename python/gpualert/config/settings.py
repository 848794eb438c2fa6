"""Every setting with its default. The default's type is the setting's type.

These are plain classes because each dataclass would cost every notification half a millisecond.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpualert import paths

PASSWORD_VARIABLE = "GPUALERT_EMAIL_PASSWORD"


class Section:
    """One table of the file. A class attribute is a key."""

    @classmethod
    def keys(cls) -> list[str]:
        return list(cls.__annotations__)


class Smtp(Section):
    server: str = ""
    port: int = 587
    use_tls: bool = True
    use_ssl: bool = False
    username: str = ""
    password: str = ""
    password_backend: str = ""
    password_command: str = ""
    password_file: str = ""
    sendmail: str = ""


class Email(Section):
    from_address: str = ""
    to_addresses: Sequence[str] = ()
    subject_prefix: str = "[GPUAlert]"
    notify_on_success: bool = True
    notify_on_failure: bool = True
    attach_logs_on_success: bool = True
    attach_logs_on_failure: bool = True


class Artifacts(Section):
    attach_artifacts: bool = True
    patterns: Sequence[str] = (
        *("*.csv", "*.tsv", "*.xlsx", "*.xls", "*.parquet"),
        *("*.json", "*.yaml", "*.yml", "*.toml"),
        *("*.npy", "*.npz", "*.pkl", "*.h5"),
        *("*.pt", "*.pth", "*.ckpt", "*.safetensors", "*.onnx", "*.gguf"),
        *("*.png", "*.jpg", "*.jpeg", "*.svg", "*.pdf"),
        *("*.log", "*.txt", "*.tfevents", "events.out.tfevents.*"),
    )
    tracked_dirs: Sequence[str] = (
        *("runs", "lightning_logs", "wandb", "mlruns", "outputs", "checkpoints"),
    )
    max_single_file_mb: float = 25.0
    # Under Postfix's default limit of 10,240,000 bytes.
    max_total_mb: float = 9.5
    scan_depth: int = 6


class Run(Section):
    unbuffered: bool = True
    stall: str = "auto"
    stall_min: str = "20m"
    stop_on: Sequence[str] = ()
    retry: int = 0
    retry_delay: str = "10s"
    notify_start: bool = False
    progress: str = ""
    idle_gpu: str = "30m"


class Monitor(Section):
    ping_url: str = ""
    ping_interval: str = "5m"
    prometheus_file: str = ""
    termination_log: str = ""


class Chat(Section):
    urls: Sequence[str] = ()


class History(Section):
    keep_days: int = 0


class Slurm(Section):
    tasks_dir: str = ""


class Config(Section):
    """All settings. `Config()` has the defaults; `config.load()` reads the user's."""

    verbose: bool = False
    dry_run: bool = False
    log_dir: Path = Path()

    def __init__(self) -> None:
        self.log_dir = paths.home() / "logs"
        self.smtp = Smtp()
        self.email = Email()
        self.chat = Chat()
        self.artifacts = Artifacts()
        self.run = Run()
        self.monitor = Monitor()
        self.history = History()
        self.slurm = Slurm()
        self.problems: list[str] = []
        """Sentences about settings that were ignored. They never quote a secret."""
        self.core_problems: list[str] = []
        """The same for the core's settings. For a run, the core says these itself."""
        self.unreadable: str | None = None
        """Why the whole file was ignored. The core says this too."""
        self.origins: dict[str, str] = {}
        """For each setting that is not at its default: "file", or the variable's name."""

    def entries(self) -> Iterator[tuple[str, Section, str]]:
        """Each setting's full name (`smtp.port`), the object that holds it, and its key there."""
        for key in self.keys():
            yield key, self, key
        for title, section in vars(self).items():
            if isinstance(section, Section):
                for key in section.keys():  # noqa: SIM118
                    yield f"{title}.{key}", section, key

    def known_secrets(self) -> list[str]:
        """The secrets at hand without a prompt or a slow call, for the redactor."""
        secrets = [os.environ.get(PASSWORD_VARIABLE, ""), self.smtp.password]
        if self.smtp.password_file:
            from gpualert.config.password import NoPassword, read_password_file

            try:  # noqa: SIM105
                secrets.append(read_password_file(self.smtp.password_file))
            except NoPassword:
                pass  # Sending reports it.
        secrets += [*self.chat.urls, self.monitor.ping_url]
        return [secret for secret in secrets if secret]
