//! Runs the examples in `rules.toml`.

use std::collections::HashSet;

use serde::Deserialize;

use super::format::RuleEntry;
use super::*;
use crate::read::Parts;

fn entries() -> Vec<RuleEntry> {
    #[derive(Deserialize)]
    struct File {
        rule: Vec<RuleEntry>,
    }
    let file: File = toml::from_str(include_str!("../../../../rules.toml")).unwrap();
    file.rule
}

fn as_exception(line: &str) -> Subject<'_> {
    Subject {
        line,
        start: Parts::of(line).start,
        frames: Some(""),
    }
}

#[test]
fn every_rule_is_complete() {
    let rules = Rules::builtin();
    let mut ids = HashSet::new();
    for (entry, rule) in entries().iter().zip(RULES) {
        let id = &entry.id;
        assert!(ids.insert(id.clone()), "{id} is there twice");
        for cause in entry.cause.iter().chain(&entry.explains) {
            assert!(rules.cause(cause).is_some(), "{id}: no cause {cause}");
        }
        assert!(!entry.matches.is_empty(), "{id} has no `matches`");
        assert!(!entry.rejects.is_empty(), "{id} has no `rejects`");
        for pattern in std::iter::once(&rule.pattern).chain(&rule.within) {
            compile(pattern).unwrap_or_else(|error| panic!("{id}: {error}"));
        }
    }
}

#[test]
fn every_pattern_matches_and_rejects_its_examples() {
    let rules = Rules::builtin();
    let mut wrong = Vec::new();
    for (index, entry) in entries().iter().enumerate() {
        for (examples, expected) in [(&entry.matches, true), (&entry.rejects, false)] {
            for example in examples {
                if rules.find(index, &as_exception(example)).is_some() != expected {
                    wrong.push(format!("{} should say {expected}: {example}", entry.id));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn every_example_gets_past_the_keywords_and_the_earlier_rules() {
    let rules = Rules::builtin();
    let (mut candidates, mut wrong) = (Vec::new(), Vec::new());
    for entry in entries().iter().filter(|entry| entry.within.is_none()) {
        for example in &entry.matches {
            rules.list_candidates(example.as_bytes(), &mut candidates);
            let subject = as_exception(example);
            let winner = match entry.role {
                Role::Handled => rules
                    .says_handled(&candidates, &subject)
                    .then_some(&*entry.id),
                _ => (rules.classify(&candidates, &subject)).map(|found| &*RULES[found.rule].id),
            };
            if winner != Some(&entry.id) {
                wrong.push(format!("{} loses to {winner:?}: {example}", entry.id));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn advice_names_only_groups_of_its_own_pattern() {
    for rule in RULES {
        let advice = rule.advice.as_deref().unwrap_or_default();
        for piece in advice.split('{').skip(1) {
            let (name, _) = piece.split_once('}').unwrap();
            let group = format!("(?P<{name}>");
            assert!(rule.pattern.contains(&group), "{}: {name}", rule.id);
        }
    }
}

#[test]
fn every_cause_of_failure_has_a_rule() {
    let without_rule: Vec<&str> = (CAUSES.iter().map(|cause| &*cause.id))
        .filter(|id| RULES.iter().all(|rule| rule.cause != *id))
        .collect();
    assert_eq!(without_rule, ["none", "stall"]);
}
