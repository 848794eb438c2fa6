"""The files that a job wrote: `scan` finds them, and `budget` fits them into a mail."""
