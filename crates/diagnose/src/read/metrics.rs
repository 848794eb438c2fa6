//! Reads from a line of training output the step, and whether loss and gradients are finite.

/// What a number measures, from the least to the most telling about the model's health.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
pub(crate) enum Measure {
    /// Words such as "NaN or Inf found", without a named value.
    Remark,
    Validation,
    /// One term of the loss, such as `loss_box`.
    Term,
    Loss,
}

#[derive(Default, Debug, PartialEq)]
pub(crate) struct Reading {
    /// The most telling loss on the line, and whether it is finite.
    pub loss: Option<(Measure, bool)>,
    pub gradient_finite: Option<bool>,
    /// The step was skipped, as mixed precision does on an overflow.
    pub skipped: bool,
    /// A digest of the line's counters: equal for redraws of one step and for its ranks.
    pub step: Option<u64>,
    /// The counters are those of a download or a model being loaded.
    pub loading: bool,
    /// It has a word such as "error" or "failed".
    pub complains: bool,
}

#[derive(Clone, Copy)]
enum Name {
    Loss(Measure),
    Gradient,
}

#[derive(Default)]
struct Parser<'a> {
    reading: Reading,
    /// The name that the next value belongs to.
    name: Option<Name>,
    counting: bool,
    previous: [&'a str; 2],
    zero_loss: bool,
    /// Hugging Face's last line, whose mean includes the steps before a divergence.
    summing_up: bool,
    unnamed_nans: usize,
    unnamed_numbers: usize,
}

impl Reading {
    /// `lowercase` is a line in lower case.
    pub fn of(lowercase: &str) -> Reading {
        let bytes = lowercase.as_bytes();
        let mut parser = Parser::default();
        let mut at = 0;
        while let Some(&first) = bytes.get(at) {
            let start = at;
            at += 1;
            if first.is_ascii_lowercase() {
                at += bytes[at..]
                    .iter()
                    .take_while(
                        |&&byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'/' | b'-'),
                    )
                    .count();
                parser.read_word(&lowercase[start..at], &lowercase[at..]);
            } else if first.is_ascii_digit() {
                at += bytes[at..]
                    .iter()
                    .take_while(|&&byte| matches!(byte, b'0'..=b'9' | b'.' | b'/'))
                    .count();
                // The versions in `python3.12/lib` and `/cuda/12.4/lib` count no steps.
                let in_path = match bytes[..start] {
                    [.., before, b'.'] => before.is_ascii_digit(),
                    [.., b'/'] => true,
                    _ => false,
                };
                if !in_path {
                    parser.read_number(&lowercase[start..at]);
                }
            } else if matches!(first, b',' | b';' | b'{') {
                (parser.name, parser.counting, parser.previous) = (None, false, [""; 2]);
            }
        }
        parser.finish(lowercase)
    }

    pub fn shows_progress(&self) -> bool {
        !self.loading
            && (self.step.is_some()
                || self
                    .loss
                    .is_some_and(|(measure, _)| measure > Measure::Remark))
    }
}

impl<'a> Parser<'a> {
    fn read_word(&mut self, word: &'a str, after: &str) {
        self.counting = false;
        match word {
            "nan" | "inf" | "infinity" if is_question(after) => self.name = None,
            "nan" | "inf" | "infinity" => match self.name.take() {
                Some(name) => self.record(name, false),
                None => self.unnamed_nans += usize::from(word == "nan"),
            },
            "step" | "steps" | "iter" | "iteration" | "epoch" | "batch" | "global_step"
            | "episode" | "update" => self.counting = true,
            // Darknet puts the value first: `12: -nan, -nan avg loss, 0.001 rate`.
            "loss" if self.previous[0] == "avg" && after.starts_with(',') => {
                self.record(Name::Loss(Measure::Loss), self.unnamed_nans == 0);
            }
            "is" | "was" | "became" | "value" | "tensor" | "array" | "np" | "float32"
            | "float64" | "at" | "after" | "for" | "in" | "function" => return,
            "avg" | "mean" | "total" | "train" if self.name.is_some() => {}
            _ => {
                self.reading.skipped |= matches!(word, "skipping" | "skip" | "overflow");
                self.reading.loading |= matches!(
                    word,
                    "loading" | "downloading" | "fetching" | "shards" | "map" | "frame"
                );
                self.reading.complains |=
                    matches!(word, "error" | "failed" | "fatal" | "exception");
                self.summing_up |= word == "train_runtime";
                self.name = name_of(word, self.previous);
            }
        }
        self.previous = [word, self.previous[0]];
    }

    fn read_number(&mut self, number: &str) {
        let fraction = number.contains('/');
        // A date has two slashes.
        if std::mem::take(&mut self.counting) || (fraction && number.matches('/').count() == 1) {
            let digest = |sum: u64, byte: u8| sum.wrapping_mul(31).wrapping_add(byte.into());
            self.reading.step = Some(number.bytes().fold(self.reading.step.unwrap_or(0), digest));
            return;
        }
        self.previous = [""; 2];
        match self.name.take() {
            // Hugging Face's Trainer leaves NaN steps out of its mean, which is then exactly 0.
            Some(Name::Loss(measure)) if number.bytes().all(|byte| matches!(byte, b'0' | b'.')) => {
                self.zero_loss |= measure == Measure::Loss;
            }
            Some(name) => self.record(name, true),
            None => self.unnamed_numbers += usize::from(number.contains('.')),
        }
    }

    fn record(&mut self, name: Name, finite: bool) {
        let reading = &mut self.reading;
        match (name, reading.loss) {
            (Name::Gradient, _) => {
                reading.gradient_finite = reading.gradient_finite.or(Some(finite))
            }
            // Of two totals the first is this step's; a running mean stays NaN after one bad step.
            (Name::Loss(Measure::Loss), Some((Measure::Loss, _))) => {}
            (Name::Loss(measure), Some((known, _)))
                if measure < known || (measure == known && finite) => {}
            (Name::Loss(measure), _) => reading.loss = Some((measure, finite)),
        }
    }

    fn finish(mut self, line: &str) -> Reading {
        let reading = &mut self.reading;
        if self.summing_up {
            reading.loss.take_if(|(_, finite)| *finite);
        } else if self.zero_loss && reading.gradient_finite == Some(false) {
            reading.loss = Some((Measure::Loss, false));
        } else if reading.loss.is_none()
            && reading.step.is_some()
            && line.contains("%|")
            && self.unnamed_nans + self.unnamed_numbers >= 4
        {
            // YOLO prints its losses in columns, in front of the progress bar.
            reading.loss = Some((Measure::Term, self.unnamed_nans < 2));
        } else if reading.loss.is_none() && self.unnamed_nans > 0 && is_remark(line) {
            reading.loss = Some((Measure::Remark, false));
        }
        self.reading
    }
}

/// As in `loss is nan: False`. The colon that tqdm puts before its bar asks nothing.
fn is_question(after: &str) -> bool {
    let bar = after.trim_start_matches(|each: char| ": ".contains(each) || each.is_ascii_digit());
    after.starts_with([':', '?', '=']) && !bar.starts_with("%|")
}

fn is_remark(line: &str) -> bool {
    let has = |words: &[&str]| words.iter().any(|word| line.contains(word));
    has(&["nan loss", "nan or inf found"]) && !has(&["no nan"])
        || has(&["loss"]) && has(&["detected", "encountered"]) && !has(&["no nan"])
}

fn names_loss(word: &str) -> bool {
    let last = word.rsplit(['_', '/']).next().unwrap_or(word);
    (word.len() >= 4 && word.contains("loss"))
        || matches!(last, "cost" | "xent" | "nll" | "ppl" | "perplexity" | "mse" | "elbo" | "objective")
        // BasicSR's `l_pix`, and the `G_GAN` and `D_real` of GANs
        || matches!(word.as_bytes(), [b'l' | b'g' | b'd', b'_', ..])
}

fn name_of(word: &str, previous: [&str; 2]) -> Option<Name> {
    let pieces = || word.split(['_', '/', '-']);
    let gradient = match word {
        "gnorm" | "gradnorm" => true,
        "norm" => matches!(previous[0], "grad" | "gradient" | "total" | ""),
        _ => {
            word.len() > 8
                && word.contains("norm")
                && (word.contains("grad") || word == "total_norm")
        }
    };
    if !gradient && !names_loss(word) {
        return None;
    }
    let words = || pieces().chain(previous);
    let setting = |word: &str| {
        matches!(
            word,
            "best"
                | "min"
                | "max"
                | "lowest"
                | "minimum"
                | "clip"
                | "scale"
                | "scaler"
                | "weight"
                | "threshold"
                | "coef"
                | "previous"
                | "prev"
        )
    };
    if words().any(setting) || pieces().any(|piece| piece == "nan") {
        return None;
    }
    let total = |piece: &str| {
        matches!(
            piece,
            "loss"
                | "train"
                | "training"
                | "total"
                | "avg"
                | "mean"
                | "step"
                | "epoch"
                | "batch"
                | "lm"
                | "running"
                | "reduced"
        )
    };
    Some(if gradient {
        Name::Gradient
    } else if words().any(|word| {
        word.starts_with("val") || word.starts_with("eval") || matches!(word, "test" | "dev")
    }) {
        Name::Loss(Measure::Validation)
    } else {
        Name::Loss(if pieces().all(total) {
            Measure::Loss
        } else {
            Measure::Term
        })
    })
}
