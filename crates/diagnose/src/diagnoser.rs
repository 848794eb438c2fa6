use std::sync::Arc;

use regex::bytes::{RegexSet, RegexSetBuilder};

use crate::text::Escapes;
use crate::{Ending, Line, Rules, Verdict, printable};

#[derive(Clone)]
pub struct Diagnoser {
    rules: Arc<Rules>,
    set: Option<RegexSet>,
    escapes: Escapes,
    partial: Vec<u8>,
    number: u64,
    first: Option<(&'static str, Line)>,
    nan: Option<(u64, Line)>,
}

impl Diagnoser {
    pub fn new(rules: Arc<Rules>) -> Self {
        Diagnoser {
            rules,
            set: None,
            escapes: Escapes::default(),
            partial: Vec::new(),
            number: 0,
            first: None,
            nan: None,
        }
    }

    pub fn feed(&mut self, chunk: &[u8]) {
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            if self.partial.len() < 8192 {
                match self.escapes.absent_from(piece) {
                    true => self.partial.extend_from_slice(piece),
                    false => self.escapes.strip(piece, &mut self.partial),
                }
            }
            if piece.ends_with(b"\n") {
                self.read_line();
            }
        }
    }

    fn read_line(&mut self) {
        self.number += 1;
        let raw = std::mem::take(&mut self.partial);
        let text = String::from_utf8_lossy(&raw);
        let line = || Line {
            line: Some(self.number),
            text: printable(text.trim()),
        };
        if text.contains("loss") {
            self.nan = text.contains("nan").then(|| {
                self.nan
                    .take()
                    .map_or_else(|| (1, line()), |(n, first)| (n + 1, first))
            });
        }
        let patterns = self.rules.rules.iter().map(|rule| rule.1);
        let set = self.set.get_or_insert_with(|| {
            RegexSetBuilder::new(patterns)
                .unicode(false)
                .build()
                .unwrap()
        });
        if self.first.is_none() && set.is_match(&raw) {
            self.first = set
                .matches(&raw)
                .iter()
                .next()
                .map(|index| (self.rules.rules[index].0, line()));
        }
    }

    pub fn divergence(&self) -> Option<Line> {
        self.nan.clone().filter(|nan| nan.0 >= 3).map(|nan| nan.1)
    }

    pub fn verdict(&self, ending: &Ending) -> Verdict {
        let mut all = self.clone();
        all.read_line();
        let failure = all.first.clone().filter(|_| ending.exit_code != Some(0));
        let verdict = match failure.or(all.divergence().map(|line| ("nan_loss", line))) {
            Some((cause, line)) => Verdict {
                context: vec![line.clone()],
                evidence: Some(line),
                ..Verdict::plain(&self.rules, cause)
            },
            None if ending.exit_code.unwrap_or(0) == 0 => Verdict::plain(&self.rules, "none"),
            None => Verdict::plain(&self.rules, "unknown"),
        };
        match &ending.outside {
            Some(outside) => verdict.overrule(&self.rules, outside),
            None => verdict,
        }
    }
}
