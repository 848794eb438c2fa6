//! What an exit status says when the log says nothing.

use crate::{Rules, Verdict};

pub(super) const ABORTED: i32 = 128 + 6;
pub(super) const KILLED: i32 = 128 + 9;

/// Linux's numbers, since that is where the logs come from.
const SIGNALS: [(i32, &str, &str); 12] = [
    (1, "SIGHUP", "cancelled"),
    (2, "SIGINT", "cancelled"),
    (3, "SIGQUIT", "cancelled"),
    (4, "SIGILL", "segfault"),
    (6, "SIGABRT", "segfault"),
    (7, "SIGBUS", "segfault"),
    (8, "SIGFPE", "segfault"),
    (9, "SIGKILL", "oom_killer"),
    (11, "SIGSEGV", "segfault"),
    (15, "SIGTERM", "cancelled"),
    (24, "SIGXCPU", "resource_limit"),
    (25, "SIGXFSZ", "resource_limit"),
];

/// Python's `subprocess` and torchrun give a signal as its negative.
pub(super) fn to_shell_form(code: i32) -> i32 {
    if (-64..-1).contains(&code) {
        128 - code
    } else {
        code
    }
}

fn signal_of(code: i32) -> Option<&'static (i32, &'static str, &'static str)> {
    SIGNALS.iter().find(|(number, ..)| 128 + number == code)
}

pub(super) fn cause_of_signal(code: i32) -> Option<&'static str> {
    signal_of(code).map(|(.., cause)| *cause)
}

pub(super) fn explain_status(rules: &Rules, code: i32) -> Verdict {
    let (cause, meaning) = match (code, signal_of(code)) {
        (_, Some((_, name, cause))) => (*cause, format!(": killed by {name}")),
        (124, _) => (
            "time_limit",
            ", which `timeout` gives when the time is up".into(),
        ),
        (126, _) => ("permission", ": a command could not be executed".into()),
        (127, _) => ("file_not_found", ": a command was not found".into()),
        _ => ("unknown", ", and no error in the log".into()),
    };
    let mut verdict = Verdict::from_outside(rules, cause, &format!("exit status {code}{meaning}"));
    if code == KILLED {
        let doubt = "SIGKILL without a message is usually the kernel's OOM killer (`dmesg -T` shows it), though `kill -9` looks the same.";
        verdict.advice = format!("{doubt} {}", verdict.advice);
    }
    verdict
}
