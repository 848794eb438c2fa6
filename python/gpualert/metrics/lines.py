"""The figures in one line of a log: plain prints, tqdm, Lightning, Keras and Trainer."""

import re
from typing import NamedTuple

from gpualert.metrics.names import HELD_OUT, OPTIMIZER, SPLITS, Value, is_setting, name_metric

# A word and, if one follows, its number. A word is consumed whole, which keeps the search linear.
_WORD = re.compile(
    r"""([A-Za-z][\w/@.-]*)
    (?:(["']?\ {0,40}[:=│]\s{0,40}|\ is\ |\s{1,40}|(?=\[))
       (?:["'\[(]\ {0,8}|(?:tensor|Array|array|np\.float\d\d)\(\[?)?
       ([-+]?(?:\d{1,3}(?:,\d{3})+(?![\d.])|(?:\d{1,20}(?:\.\d{0,30})?|\.\d{1,30})(?:[eE][-+]?\d{1,3})?
               |(?i:nan|inf(?:inity)?)))
       (?![\w]|\.\d|:\d)(%(?!\|))?(?:(?:\ {0,8}/\ {0,8}|\ of\ )(\d{1,15}))?
    )?""",
    re.VERBOSE | re.ASCII,
)
_COUNTER = re.compile(r"(?:^|[|\[━] ?) {0,8}(\d{1,12})/(\d{1,12})(?=\]| [\[(━-]| \d:)", re.ASCII)
_NOT_A_RESULT = re.compile(r"(?:\[rank\d+\]:)? {4,12}\w+ = |.{0,200}?Namespace\(")
_STEPS = frozenset({"step", "iter", "iteration", "it", "global_step", "num_updates", "train/step"})
_TWO_WORDS = frozenset({"learning rate", "grad norm", "gradient norm", "global step", "f1 score"})


class Count(NamedTuple):
    done: float
    total: int | None = None

    def __str__(self) -> str:
        done = f"{self.done:,.0f}" if self.done == int(self.done) else f"{self.done:.4g}"
        return f"{done} of {self.total:,}" if self.total else done


class Reading(NamedTuple):
    metrics: dict[str, Value]
    step: Count | None = None
    epoch: Count | None = None
    bar: Count | None = None
    """A progress bar's count, which may be of an epoch, of the run or of something else."""
    held_out: bool = False
    """The line is about validation or testing."""


def read_line(line: str) -> Reading:
    """`line` holds no escape sequences and no carriage returns."""
    metrics: dict[str, Value] = {}
    counts: dict[str, Count] = {}
    if _NOT_A_RESULT.match(line):
        return Reading(metrics)
    split, previous, epoch_end = None, "", -1
    for match in _WORD.finditer(line):
        word, separator, digits, unit, total = match.groups()
        lower = word.lower()
        if f"{previous} {lower}" in _TWO_WORDS or (previous in SPLITS and lower == "error"):
            word = lower = f"{previous}_{lower}"
        previous = "" if digits else lower
        # "Val" stands for the figures after it: "Val Loss: 0.4, Acc: 0.9".
        if all(part in SPLITS for part in lower.rstrip(".").split("-")):
            split = SPLITS[lower.rstrip(".").split("-")[-1]]
        if not digits:
            continue
        number = float(digits.replace(",", ""))
        if lower in _STEPS or lower == "epoch" or (lower == "batch" and total):
            if 0 <= number < 1e15:
                counts.setdefault(
                    lower if lower in ("epoch", "batch") else "step",
                    Count(number, int(total) if total else None),
                )
                epoch_end = match.end() if lower == "epoch" else epoch_end
        elif (name := name_metric(word)) and not is_setting(name, number):
            whole = digits.isdigit() and not unit and not total
            if whole and (not separator.strip() or (number > 100 and "loss" not in name)):
                continue  # Prose, such as "the loss 3 times", or an entry in a table of labels.
            if total and int(total):
                number /= int(total)  # "Accuracy: 9871/10000"
            if split and name not in OPTIMIZER and not name.startswith((*HELD_OUT, "train_")):
                name = f"{split}_{name}"
            metrics.setdefault(name, Value(number, unit or ""))
    bars = (match for match in _COUNTER.finditer(line) if match.end() != epoch_end)
    bar = next((Count(int(m[1]), int(m[2])) for m in bars if int(m[1]) <= int(m[2])), None)
    trains = any(not name.startswith((*HELD_OUT, *OPTIMIZER)) for name in metrics)
    held_out = split not in (None, "train") and not trains
    return Reading(
        metrics, counts.get("step"), counts.get("epoch"), counts.get("batch") or bar, held_out
    )
