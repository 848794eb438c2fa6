//! Derives from a pattern the keywords without which it cannot match.

use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind};

/// The shortest keyword that the scanner can find inside a word.
pub const SHORTEST: usize = 5;
/// A keyword this long is rare enough, so a smaller set of them is the better one.
const AMPLE: usize = 14;

/// Lowercase strings, of which every match contains one. Empty if there is no such set.
pub fn keywords_of(pattern: &str) -> Result<Vec<Vec<u8>>, String> {
    let parsed = ParserBuilder::new()
        .unicode(false)
        .utf8(false)
        .build()
        .parse(pattern);
    let mut keywords = required(&parsed.map_err(|error| match error {
        regex_syntax::Error::Parse(error) => error.kind().to_string(),
        regex_syntax::Error::Translate(error) => error.kind().to_string(),
        other => other.to_string(),
    })?);
    keywords.sort();
    keywords.dedup();
    Ok(if shortest(&keywords) < SHORTEST {
        Vec::new()
    } else {
        keywords
    })
}

fn shortest(keywords: &[Vec<u8>]) -> usize {
    keywords.iter().map(Vec::len).min().unwrap_or(0)
}

fn required(pattern: &Hir) -> Vec<Vec<u8>> {
    match pattern.kind() {
        HirKind::Capture(group) => required(&group.sub),
        HirKind::Repetition(repeated) if repeated.min > 0 => required(&repeated.sub),
        HirKind::Alternation(branches) => {
            let sets: Vec<_> = branches.iter().map(required).collect();
            if sets.iter().any(Vec::is_empty) {
                Vec::new()
            } else {
                sets.concat()
            }
        }
        HirKind::Concat(parts) => {
            let runs = parts.chunk_by(|a, b| literal(a).is_some() && literal(b).is_some());
            let sets = runs.map(|run| match run {
                [part] => required(part),
                _ => vec![run.iter().filter_map(literal).flatten().collect()],
            });
            let best = sets.max_by_key(|set| (shortest(set).min(AMPLE), usize::MAX - set.len()));
            best.unwrap_or_default()
        }
        _ => literal(pattern).into_iter().collect(),
    }
}

/// The one string that `pattern` matches, letter case aside.
fn literal(pattern: &Hir) -> Option<Vec<u8>> {
    match pattern.kind() {
        HirKind::Literal(text) => Some(text.0.to_ascii_lowercase()),
        HirKind::Class(Class::Bytes(class)) => {
            let mut bytes = class.iter().flat_map(|range| range.start()..=range.end());
            let first = bytes.next()?.to_ascii_lowercase();
            bytes.all(|byte| byte == first).then(|| vec![first])
        }
        _ => None,
    }
}
