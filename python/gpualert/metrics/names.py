"""Which names are metrics, and the one spelling that the report gives each."""

import re
from functools import lru_cache
from typing import NamedTuple

SPLITS = {
    **dict.fromkeys(["train", "training", "trn", "tr"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validating", "validate", "dev"], "val"),
    **dict.fromkeys(["eval", "evaluation", "evaluating"], "eval"),
    **dict.fromkeys(["test", "testing"], "test"),
}
HELD_OUT = ("val_", "eval_", "test_")
OPTIMIZER = ("lr", "grad_norm")
"""Worth showing beside a loss, but no sign by themselves that a job reports metrics."""

_METRIC = (
    r"\w*loss|acc\d?|accuracy|f1|auc|auroc|auprc|precision|recall|map\d*|m?iou|dice|bleu\d?"
    r"|rouge\w*|[wc]er|ppl|perplexity|r?mse|mae|mape|r2|psnr|ssim|fid|lpips|rewards?|score"
    r"|top[15]|ndcg|mrr|mcc|nll|elbo|bpc|pearson|spearman"
)
# Settings that are named after a metric, as in `loss_scale` and `mixed_precision`.
_SETTINGS = frozenset(
    {"scale", "scaler", "scaling", "weight", "coef", "coeff", "factor", "window", "lambda", "type"}
    | {"time", "every", "interval", "freq", "threshold", "thresh", "patience", "steps", "mixed"}
    | {"alpha", "beta", "gamma", "num", "size", "iter", "use", "device", "oom", "grad", "py", "dim"}
    | {"target", "save"}
)
_ALIASES = {
    "learning_rate": "lr",
    "lrate": "lr",
    "gnorm": "grad_norm",
    "gradient_norm": "grad_norm",
}


class Value(NamedTuple):
    number: float
    unit: str = ""

    def __str__(self) -> str:
        return "NaN" if self.number != self.number else f"{self.number + 0.0:.5g}{self.unit}"


@lru_cache(maxsize=4096)
def name_metric(written: str) -> str | None:
    """ "Validation Loss", "val/loss" and "loss/val" are all `val_loss`. None for no metric."""
    words = re.findall(r"[a-z0-9@]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", written).lower())
    split = next((SPLITS[word] for word in words if word in SPLITS), None)
    words = [word for word in words if word not in SPLITS and word != "metrics"]
    name = "_".join(words)
    if (name := _ALIASES.get(name, name)) in OPTIMIZER:
        return name
    if split and name in ("error", "err"):
        return f"{split}_error"
    if len(words) > 6 or not _SETTINGS.isdisjoint(words):
        return None
    if not any(re.fullmatch(_METRIC, word.partition("@")[0]) for word in words):
        return None
    return f"{split}_{name}" if split else name


def is_setting(name: str, number: float) -> bool:
    """`precision: 16` is the width of a float."""
    return name == "precision" and number in (8, 16, 32, 64)
