//! One verdict for the logs of one job's ranks or nodes.

use std::cmp::Ordering;
use std::sync::Arc;

use crate::judge::{Finding, apply_ending};
use crate::read::{Weight, shape_of};
use crate::text::shorten;
use crate::{Diagnoser, Echo, Ending, ReadError, Rules, Source, Verdict, printable};

const ECHOES_KEPT: usize = 12;
const SILENT_NAMED: usize = 3;

/// Names the first process to fail, with the others' errors as echoes. One source gives its own
/// verdict. A source that cannot be read to its end counts as far as it could.
pub fn diagnose_together(
    rules: &Arc<Rules>,
    sources: &[Source],
    ending: &Ending,
) -> (Verdict, Vec<ReadError>) {
    let mut errors = Vec::new();
    let mut job = Job::default();
    for (index, source) in sources.iter().enumerate() {
        let name = source.name(index);
        let mut diagnoser = Diagnoser::new(rules.clone());
        let outcome = source.feed(&mut diagnoser);
        let mut finding = diagnoser.finding(ending);
        match outcome {
            Err(error) => errors.push(ReadError {
                name: name.clone(),
                error,
            }),
            Ok(()) if finding.weight.is_none() => job.silent.push(name.clone()),
            Ok(()) => {}
        }
        if sources.len() > 1 && finding.weight.is_some() {
            finding.verdict.rank = finding.verdict.rank.or_else(|| rank_in_name(&name));
            finding.verdict.source = Some(name);
        }
        job.add(finding);
    }
    let verdict = job
        .conclude(sources.len())
        .unwrap_or_else(|| Diagnoser::new(rules.clone()).finding(ending).verdict);
    (apply_ending(verdict, rules, ending), errors)
}

/// Keeps one whole verdict, however many logs there are.
#[derive(Default)]
struct Job {
    first: Option<Finding>,
    echoes: Vec<(u64, Echo)>,
    /// The logs that show no error.
    silent: Vec<String>,
}

impl Job {
    fn add(&mut self, mut finding: Finding) {
        let Some(first) = &mut self.first else {
            self.first = Some(finding);
            return;
        };
        if compare(&finding, first) == Ordering::Less {
            std::mem::swap(first, &mut finding);
        }
        let Some(evidence) = finding
            .verdict
            .evidence
            .filter(|_| finding.weight.is_some())
        else {
            return;
        };
        let shape = shape_of(&evidence.text);
        match self.echoes.iter().position(|(known, _)| *known == shape) {
            Some(index) => self.echoes[index].1.count += 1,
            // Its line number would be taken for one in the verdict's own log.
            None if self.echoes.len() < ECHOES_KEPT => self.echoes.push((
                shape,
                Echo {
                    line: None,
                    text: shorten(&evidence.text, 200),
                    count: 1,
                },
            )),
            None => {}
        }
    }

    fn conclude(mut self, logs: usize) -> Option<Verdict> {
        let mut verdict = self.first?.verdict;
        self.echoes.sort_by_key(|(_, echo)| u64::MAX - echo.count);
        verdict
            .echoes
            .splice(..0, self.echoes.into_iter().map(|(_, echo)| echo));
        let few_silent = (1..=SILENT_NAMED.min(logs / 2)).contains(&self.silent.len());
        if few_silent && !verdict.first_hand && matches!(&*verdict.cause, "nccl" | "rendezvous") {
            verdict.advice = format!(
                "The other logs only wait for a peer, and there is no error in {}: that process probably hung or was killed first. Look at how that log ends, and at its node.",
                printable(&self.silent.join(", "))
            );
        }
        Some(verdict)
    }
}

/// `Less` if `a` is the better account of the job's failure. Ties go by the order given.
fn compare(a: &Finding, b: &Finding) -> Ordering {
    let class = |finding: &Finding| match (finding.weight, &*finding.verdict.cause) {
        (None, _) => 7,
        (Some(Weight::Warning | Weight::Summary), _) => 6,
        (Some(Weight::Hint), _) => 3,
        (Some(Weight::Scheduler), "cancelled") => 2,
        // Every rank gets the signal, whoever failed.
        (_, "cancelled") => 5,
        // These also strike the ranks that lose a peer.
        (_, "rendezvous" | "nccl") if finding.verdict.first_hand => 2,
        _ if !finding.verdict.first_hand => 4,
        (Some(Weight::Symptom), _) => 1,
        _ => 0,
    };
    let by_time = match (a.time, b.time) {
        (Some(a), Some(b)) => a.cmp(&b),
        _ => Ordering::Equal,
    };
    // A crash without a message is as first-hand as an exception, where times can order them.
    let rough = |finding| class(finding).max(1);
    rough(a)
        .cmp(&rough(b))
        .then(by_time)
        .then(class(a).cmp(&class(b)))
        .then(b.weight.cmp(&a.weight))
}

/// From `rank3.log`, `task_3.err` or torchrun's `attempt_0/3/stderr.log`.
fn rank_in_name(name: &str) -> Option<u32> {
    let mut parts = name.rsplit('/');
    let file = parts.next()?;
    if let Some((_, rest)) = file.split_once("rank").or_else(|| file.split_once("task")) {
        return rest
            .trim_start_matches(['_', '-', '.'])
            .split(|next: char| !next.is_ascii_digit())
            .next()?
            .parse()
            .ok();
    }
    let folder = parts.next()?;
    parts
        .next()?
        .starts_with("attempt_")
        .then(|| folder.parse().ok())?
}
