//! Weighs what the reader kept, and how the job ended, into a verdict.

mod advice;
mod root;
mod status;

use crate::read::{Incident, Measure, Reader, Streak, Weight, is_warning, leading_digits, time_in};
use crate::{Echo, Ending, Outside, Verdict};
use root::{find_root, is_first_hand, is_routine, was_survived};

const ECHOES_KEPT: usize = 8;
/// How near the end of the log a hint must be: if the job is known to have failed, and if not.
const HINT_LINES: u64 = 60;
const LAST_LINES: u64 = 3;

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
    let root = case.choose_incident();
    let root = case.explain_abort(root).or(root);
    match (case.choose_streak(root), root) {
        (Some(streak), _) => case.report_streak(streak),
        (None, Some(root)) => case.report_incident(root),
        (None, None) => case.report_status(),
    }
}

/// Applies what the host and the supervisor say.
pub(crate) fn apply_ending(verdict: Verdict, rules: &crate::Rules, ending: &Ending) -> Verdict {
    if let Some(outside) = &ending.outside {
        return verdict.overrule(rules, outside);
    }
    let killed = ending.exit_code.map(status::to_shell_form) == Some(status::KILLED);
    let reported = verdict.evidence.as_ref().is_some_and(|evidence| {
        evidence.text.to_lowercase().contains("memory") || evidence.text.contains("oom")
    });
    match ending.oom_kills {
        Some(0)
            if killed
                && verdict.cause == "oom_killer"
                && (!reported || verdict.context.is_empty()) =>
        {
            let text = "killed by SIGKILL, and the kernel counted no out-of-memory kill";
            Verdict {
                echoes: verdict.echoes,
                ..Verdict::from_outside(rules, "cancelled", text)
            }
        }
        Some(kills @ 1..) if ending.exit_code != Some(0) => {
            let plural = if kills == 1 { "" } else { "es" };
            let text =
                format!("the kernel killed {kills} process{plural} of the job for lack of memory");
            verdict.overrule(
                rules,
                &Outside {
                    cause: "oom_killer".into(),
                    text,
                },
            )
        }
        _ => verdict,
    }
}

impl<'a> Case<'a> {
    fn choose_incident(&self) -> Option<&'a Incident> {
        let now = self.reader.clock;
        let root = find_root(self.incidents);
        let standing = root.filter(|root| !was_survived(root, now));
        let signalled = self.exit_code.and_then(status::cause_of_signal);
        match self.exit_code {
            // Only these end a job that then reports success.
            Some(0) => self.incidents.iter().find(|incident| {
                let ends = match incident.weight {
                    Weight::Scheduler => {
                        incident.cause != "cancelled"
                            && now.plain <= incident.last.plain + HINT_LINES
                    }
                    Weight::Fatal => incident.cause == "nan_loss",
                    _ => false,
                };
                ends && !was_survived(incident, now)
            }),
            // A peer's death can be echoed here while this process is killed for its own reasons.
            Some(_) if signalled.is_some() => standing.filter(|root| {
                root.weight > Weight::Echo
                    || root.cause == "nccl"
                    || Some(&*root.cause) == signalled
            }),
            Some(_) => standing
                .or_else(|| {
                    self.choose_hint(HINT_LINES)
                        .filter(|hint| hint.weight == Weight::Hint)
                })
                .or(root.filter(|root| {
                    root.uncaught
                        || now.steps < root.last.steps + crate::read::WATCHED_STEPS
                            && self.has_summary()
                }))
                .or_else(|| self.choose_hint(HINT_LINES))
                .or_else(|| self.choose_summary()),
            None if self.has_summary() => Case {
                exit_code: Some(1),
                ..*self
            }
            .choose_incident(),
            None => standing
                .filter(|root| {
                    root.weight > Weight::Echo
                        || root.exception.is_some()
                        || root.cause != "nccl"
                        || !self.is_logged_as_warning(root)
                })
                .or_else(|| {
                    self.choose_hint(LAST_LINES)
                        .filter(|hint| hint.weight == Weight::Hint)
                }),
        }
    }

    /// Native code aborts after it has said why, in words that would otherwise be only a hint.
    fn explain_abort(&self, root: Option<&Incident>) -> Option<&'a Incident> {
        let until = match root {
            Some(root) if root.weight == Weight::Echo && root.cause == "segfault" => root.last,
            None if self.exit_code == Some(status::ABORTED) => self.reader.clock,
            _ => return None,
        };
        self.standing().find(|hint| {
            let reach = if is_routine(hint) {
                LAST_LINES
            } else {
                HINT_LINES
            };
            hint.weight == Weight::Hint
                && hint.order <= until.tick
                && until.plain <= hint.last.plain + reach
        })
    }

    fn is_logged_as_warning(&self, incident: &Incident) -> bool {
        incident
            .context
            .iter()
            .any(|line| line.line == incident.evidence.line && is_warning(&line.text))
    }

    fn standing(&self) -> impl DoubleEndedIterator<Item = &'a Incident> {
        self.incidents
            .iter()
            .filter(|incident| !was_survived(incident, self.reader.clock))
    }

    fn has_summary(&self) -> bool {
        self.standing()
            .any(|incident| incident.weight == Weight::Summary)
    }

    fn has_launcher(&self) -> bool {
        self.standing().any(|incident| {
            incident.weight == Weight::Summary
                && incident.rule.is_some()
                && incident.exception.is_none()
        })
    }

    /// The last hint within `lines` of the end, or else a warning that the log ends on.
    fn choose_hint(&self, lines: u64) -> Option<&'a Incident> {
        let near = |weight, lines| {
            self.standing().filter(move |hint| {
                hint.weight == weight
                    && hint.cause != "unknown"
                    && self.reader.clock.plain <= hint.last.plain + lines
            })
        };
        let specific = |warning: &&Incident| {
            !matches!(&*warning.cause, "traceback" | "runtime_error" | "assertion")
        };
        let last = near(Weight::Hint, lines)
            .next_back()
            .or_else(|| near(Weight::Warning, LAST_LINES).rfind(specific))
            // An allocator that gives up prints pages of statistics.
            .or_else(|| {
                near(Weight::Warning, lines)
                    .rfind(|warning| !is_routine(warning) && specific(warning))
            })?;
        near(last.weight, lines)
            .find(|hint| hint.cause == last.cause)
            .or(Some(last))
    }

    fn choose_summary(&self) -> Option<&'a Incident> {
        let summaries = || {
            self.standing()
                .filter(|incident| incident.weight == Weight::Summary)
        };
        summaries().min_by_key(|summary| {
            (
                summary.cause == "unknown",
                summary.exception.is_none() && summary.rank.is_none(),
            )
        })
    }

    /// A NaN streak is the cause if it began before the failure and is sure enough to explain it.
    fn choose_streak(&self, root: Option<&Incident>) -> Option<&'a Streak> {
        let failed = self
            .exit_code
            .is_some_and(|code| code != 0 && status::cause_of_signal(code).is_none());
        self.reader.divergence.streak(|streak| {
            let of_loss = streak.measure >= Measure::Term && !streak.gradient;
            match root {
                None => {
                    streak.is_final()
                        || (failed && streak.measure != Measure::Validation && !streak.gradient)
                }
                Some(root)
                    if root.cause == "nan_loss"
                        || root.order < streak.tick && root.weight > Weight::Hint =>
                {
                    false
                }
                Some(root) if root.weight <= Weight::Hint => streak.is_final() || of_loss,
                Some(root) if root.weight == Weight::Generic => {
                    streak.is_certain()
                        || (of_loss && streak.is_fresh())
                        || (of_loss && streak.is_final())
                }
                Some(_) => streak.is_certain() || (of_loss && streak.is_final()),
            }
        })
    }

    fn report_streak(&self, streak: &Streak) -> Finding {
        let plain = Verdict::plain(&self.reader.rules, "nan_loss");
        let verdict = Verdict {
            evidence: Some(streak.first.clone()),
            context: streak.context.clone(),
            rank: streak.rank,
            echoes: self.list_echoes(None),
            advice: format!("{} {}", advice::describe_streak(streak), plain.advice),
            ..plain
        };
        Finding {
            verdict,
            weight: Some(Weight::Fatal),
            time: time_in(&streak.first.text),
        }
    }

    fn report_incident(&self, root: &Incident) -> Finding {
        let rules = &self.reader.rules;
        let plain = Verdict::plain(rules, &root.cause);
        let (rank, host) = self.find_culprit(root);
        // A message printed on the way to an exception has that exception's place in the code.
        let raised = || {
            self.standing()
                .filter(|other| other.cause == root.cause && other.order >= root.order)
        };
        let verdict = Verdict {
            evidence: Some(root.evidence.clone()),
            context: root.context.clone(),
            exception: raised()
                .find_map(|other| other.exception.clone())
                .or(root.exception.clone()),
            frame: root
                .frame
                .clone()
                .or_else(|| raised().find_map(|other| other.frame.clone())),
            rank,
            host,
            echoes: self.list_echoes(Some(root)),
            first_hand: is_first_hand(root),
            retry: root
                .rule
                .and_then(|rule| rules.rule(rule).retry)
                .unwrap_or(plain.retry),
            advice: advice::advise(rules, root, raised(), &plain.advice),
            ..plain
        };
        Finding {
            verdict,
            weight: Some(root.weight),
            time: root.time(),
        }
    }

    fn report_status(&self) -> Finding {
        let rules = &self.reader.rules;
        let mut verdict = match self.exit_code {
            None | Some(0) => Verdict::plain(rules, "none"),
            Some(code) => status::explain_status(rules, code),
        };
        verdict.echoes = self.list_echoes(None);
        if verdict.cause == "none" {
            // Worth a look even so: a pipe or a later command may have hidden the status.
            verdict.echoes.retain(|echo| {
                self.standing()
                    .any(|incident| incident.uncaught && incident.evidence.line == echo.line)
            });
        }
        Finding {
            verdict,
            weight: None,
            time: None,
        }
    }

    /// The root's own labels, else those of its repeats, else whom the launcher blames.
    fn find_culprit(&self, root: &Incident) -> (Option<u32>, Option<String>) {
        let workers = &self.reader.table.workers;
        let later = || self.standing().filter(|other| other.order > root.order);
        let repeat = later()
            .filter(|other| other.cause == root.cause && other.exception.is_some())
            .find_map(|other| other.rank);
        // torchrun's "failed (exitcode …) local_rank: N" needs its table to become a global rank.
        let globally = |incident: &Incident| {
            let local = incident
                .rank
                .filter(|_| incident.evidence.text.contains("local_rank"));
            workers
                .iter()
                .find(|worker| worker.blamed && Some(worker.local_rank) == local)
                .map(|worker| worker.rank)
                .or(incident.rank)
        };
        let announced = self.standing().filter(|other| {
            other.weight == Weight::Summary
                && other.order < root.order
                && root.order - other.order < 200
        });
        let reports = || {
            later().filter(|other| {
                other.weight < Weight::Generic
                    && other.cause != "nccl"
                    && other.cause != "cancelled"
            })
        };
        let whole_job = matches!(
            &*root.cause,
            "time_limit" | "preempted" | "cancelled" | "node_failure"
        );
        let blamed = || {
            let first_repeat = later()
                .filter(|other| other.cause == root.cause)
                .find_map(globally);
            let by_launcher = announced
                .chain(reports())
                .filter(|other| other.weight > Weight::Warning)
                .find_map(globally);
            first_repeat.or(by_launcher).or(workers
                .iter()
                .find(|worker| worker.blamed)
                .map(|worker| worker.rank))
        };
        let rank = globally(root)
            .or(repeat)
            .or_else(|| (!whole_job).then(blamed)?)
            .or_else(|| self.has_launcher().then(|| implied_rank(root))?);
        let listed = workers
            .iter()
            .find(|worker| Some(worker.rank) == rank)
            .and_then(|worker| worker.host.clone());
        let reported = || {
            later()
                .filter(|other| other.rank == rank && !whole_job)
                .find_map(|other| other.host.clone())
        };
        (rank, root.host.clone().or(listed).or_else(reported))
    }

    /// The errors of the same failure that were not taken for its cause.
    fn list_echoes(&self, root: Option<&Incident>) -> Vec<Echo> {
        let mut echoes: Vec<(&Incident, u64)> = Vec::new();
        for incident in self
            .standing()
            .filter(|incident| !matches!(incident.weight, Weight::Warning | Weight::Hint))
        {
            let count =
                incident.count - u64::from(root.is_some_and(|root| std::ptr::eq(root, incident)));
            match echoes
                .iter_mut()
                .find(|(known, _)| known.shape == incident.shape)
            {
                _ if root.is_some_and(|root| root.shape == incident.shape) => {}
                Some((_, total)) => *total += count,
                None => echoes.push((incident, count)),
            }
        }
        let to_echo = |(incident, count): (&Incident, u64)| Echo {
            line: incident.evidence.line,
            text: crate::text::shorten(&incident.evidence.text, 200),
            count,
        };
        echoes.into_iter().take(ECHOES_KEPT).map(to_echo).collect()
    }
}

/// Under a launcher that labels nothing: rank 0 opens the rendezvous port, and rank N uses GPU N.
fn implied_rank(root: &Incident) -> Option<u32> {
    let text = &root.evidence.text;
    match &*root.cause {
        "rendezvous" => text.contains("already in use").then_some(0),
        "cuda_oom" => leading_digits(text.split_once("GPU ")?.1).parse().ok(),
        _ => None,
    }
}
