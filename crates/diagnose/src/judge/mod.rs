//! Weighs what the reader kept, and how the job ended, into a verdict.

mod advice;
mod choose;
mod culprit;
mod ending;
mod report;
mod root;
mod status;

pub(crate) use ending::apply_ending;

use crate::read::{Incident, Reader, Weight};
use crate::{Ending, Verdict};
use root::was_survived;

/// A verdict, with what is needed to compare it with those of the job's other logs.
pub(crate) struct Finding {
    pub verdict: Verdict,
    /// `None` if it rests on no line of the log.
    pub weight: Option<Weight>,
    pub time: Option<u64>,
}

struct Case<'a> {
    reader: &'a Reader,
    incidents: &'a [Incident],
    /// In shell form; `None` where it is unknown or says nothing about the job itself.
    exit_code: Option<i32>,
}

/// Judges the log and the exit status. [`apply_ending`] adds the rest of what is known.
pub(crate) fn judge(mut reader: Reader, ending: &Ending) -> Finding {
    let incidents = reader.take_incidents();
    let exit_code = ending
        .exit_code
        .map(status::to_shell_form)
        .filter(|_| ending.outside.is_none());
    let case = Case {
        reader: &reader,
        incidents: &incidents,
        exit_code,
    };
    let root = case.choose_root();
    match (case.choose_streak(root), root) {
        (Some(streak), _) => case.report_streak(streak),
        (None, Some(root)) => case.report_incident(root),
        (None, None) => case.report_status(),
    }
}

impl<'a> Case<'a> {
    /// The incidents that the job did not outlive.
    fn standing(&self) -> impl DoubleEndedIterator<Item = &'a Incident> {
        self.incidents
            .iter()
            .filter(|incident| !was_survived(incident, self.reader.clock))
    }
}
