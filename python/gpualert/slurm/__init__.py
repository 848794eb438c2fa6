"""Slurm: from inside a job (`inside`), from outside (`follow`), and as its `MailProg`."""
