//! How long a job may be silent, learned from how long it has been before.

use std::time::Duration;

/// Evaluation and checkpoints grow as a run goes on, so the longest pause gets this margin.
const MARGIN: u32 = 4;
/// A job has shown a rhythm once it has printed at this many separate moments, over a tenth
/// of the least allowed silence. A start-up banner is not one.
const BEATS: u32 = 8;

#[derive(Default)]
pub struct Rhythm {
    /// Running time since the last output.
    pub silence: Duration,
    longest: Duration,
    beats: u32,
    span: Duration,
}

impl Rhythm {
    pub fn advance(&mut self, elapsed: Duration, had_output: bool) {
        self.silence += elapsed;
        if had_output {
            let pause = std::mem::take(&mut self.silence);
            self.longest = self.longest.max(pause);
            self.span += if self.beats > 0 {
                pause
            } else {
                Duration::ZERO
            };
            self.beats = self.beats.saturating_add(1);
        }
    }

    pub fn allowance(&self, least: Duration) -> Duration {
        least.max(self.longest * MARGIN)
    }

    pub fn is_learned(&self, least: Duration) -> bool {
        self.beats >= BEATS && self.span >= least / 10
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEAST: Duration = Duration::from_secs(1200);

    fn after(pauses: impl IntoIterator<Item = u64>) -> Rhythm {
        let mut rhythm = Rhythm::default();
        pauses
            .into_iter()
            .for_each(|pause| rhythm.advance(Duration::from_secs(pause), true));
        rhythm
    }

    #[test]
    fn a_chatty_job_still_gets_the_least_allowance() {
        let rhythm = after([1; 600]);
        assert!(rhythm.is_learned(LEAST));
        assert_eq!(rhythm.allowance(LEAST), LEAST);
    }

    #[test]
    fn one_long_evaluation_raises_the_allowance_for_good() {
        let rhythm = after([1, 1, 900].into_iter().chain([1; 5000]));
        assert_eq!(rhythm.allowance(LEAST), Duration::from_secs(3600));
    }

    #[test]
    fn a_banner_after_a_slow_import_is_no_rhythm() {
        assert!(!after([300].into_iter().chain([1; 20])).is_learned(LEAST));
    }
}
