//! Supervises a job.
