//! One verdict for the logs of one job.

use std::sync::Arc;

use crate::{Diagnoser, Ending, ReadError, Rules, Source, Verdict};

pub fn diagnose_together(
    rules: &Arc<Rules>,
    sources: &[Source],
    ending: &Ending,
) -> (Verdict, Vec<ReadError>) {
    let mut errors = Vec::new();
    let mut verdicts = Vec::new();
    for (index, source) in sources.iter().enumerate() {
        let mut diagnoser = Diagnoser::new(rules.clone());
        if let Err(error) = source.feed(&mut diagnoser) {
            errors.push(ReadError {
                name: source.name(index),
                error,
            });
        }
        let source = (sources.len() > 1).then(|| source.name(index));
        verdicts.push(Verdict {
            source,
            ..diagnoser.verdict(ending)
        });
    }
    let first = verdicts
        .into_iter()
        .min_by_key(|verdict| verdict.evidence.as_ref().and_then(|e| e.line).is_none());
    (
        first.unwrap_or_else(|| Diagnoser::new(rules.clone()).verdict(ending)),
        errors,
    )
}
