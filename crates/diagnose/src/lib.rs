//! Names the root cause in a job's log.
