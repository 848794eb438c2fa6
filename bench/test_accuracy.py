"""Accuracy on labelled logs, beside a keyword search and the exit status alone.

    pytest bench/test_accuracy.py --corpus=FOLDER [--corpus=FOLDER] [-rP]

A classifier gets a log's bytes and its exit status. An answer listed in the label's `also` counts
as the label. Macro-F1 is the mean over the causes that the labels use. `-rP` lists the errors.
"""

import re
from collections import Counter

import pytest

import gpualert

# The GPUAlert paper's 15 classes have none of these, so its corpus is scored with them folded.
FOLDED = {
    "gpu_hardware": "cuda_runtime",
    "cuda_setup": "runtime_error",
    "shape_mismatch": "runtime_error",
}

KEYWORDS = {
    "cuda_oom": "cuda out of memory",
    "time_limit": "time limit",
    "preempted": "preempt",
    "node_failure": "node fail",
    "oom_killer": "oom.kill|killed",
    "ram_oom": "memoryerror|bad_alloc",
    "shared_memory": "shared memory",
    "disk_full": "no space left|quota",
    "resource_limit": "too many open files",
    "gpu_hardware": r"\becc\b|\bxid\b",
    "cuda_setup": "no cuda gpus|nvidia driver|no kernel image",
    "cuda_runtime": "cuda error",
    "device_mismatch": "same device",
    "shape_mismatch": "size mismatch|shapes",
    "rendezvous": "rendezvous|address already in use",
    "nccl": "nccl.*(error|timeout)",
    "segfault": "segmentation fault",
    "compile_error": "ninja|nvcc",
    "missing_module": "modulenotfounderror|importerror",
    "file_not_found": "no such file",
    "permission": "permission denied",
    "corrupt_file": "corrupt|truncated",
    "auth": "unauthorized|forbidden",
    "network": "connectionerror|timed out",
    "bad_arguments": "unrecognized arguments|usage:",
    "cancelled": "cancelled|keyboardinterrupt",
    "nan_loss": r"\bnan\b",
    "div_zero": "zerodivisionerror",
    "assertion": "assertionerror",
    "runtime_error": "runtimeerror",
    "traceback": "traceback",
}

STATUSES = {0: "none", 1: "traceback", 2: "bad_arguments", 124: "time_limit", 126: "permission"}
STATUSES |= {127: "file_not_found", 130: "cancelled", 134: "segfault", 137: "oom_killer"}
STATUSES |= {139: "segfault", 143: "cancelled"}


def by_gpualert(log, exit_code):
    verdict = gpualert.explain(log, exit_code)
    return verdict.cause, verdict.rank


def by_keywords(log, exit_code):
    text = log.decode(errors="replace").lower()
    found = (cause for cause, pattern in KEYWORDS.items() if re.search(pattern, text))
    return next(found, "unknown" if exit_code else "none"), None


def by_exit_code(log, exit_code):
    return STATUSES.get(exit_code, "unknown"), None


def macro_f1(pairs):
    """`pairs` are (label, answer)."""
    right = Counter(label for label, answer in pairs if label == answer)
    labels, answers = (Counter(column) for column in zip(*pairs, strict=True))
    return sum(2 * right[cause] / (labels[cause] + answers[cause]) for cause in labels) / len(
        labels
    )


def share(outcomes):
    return f"{sum(outcomes)}/{len(outcomes)}"


@pytest.mark.benchmark(group="accuracy")
@pytest.mark.parametrize("classify", [by_gpualert, by_keywords, by_exit_code])
def test_accuracy(benchmark, report, corpus, classify):
    answers = benchmark.pedantic(lambda: [classify(each.log, each.exit_code) for each in corpus])
    in_papers_classes = not any(sample.cause in FOLDED for sample in corpus)
    pairs, hard, alarms, ranks = [], [], [], []
    for sample, (cause, rank) in zip(corpus, answers, strict=True):
        cause = FOLDED.get(cause, cause) if in_papers_classes else cause
        cause = sample.cause if cause in sample.also else cause
        pairs.append((sample.cause, cause))
        if sample.hard:
            hard.append(cause == sample.cause)
        if sample.cause == "none":
            alarms.append(cause != "none")
        if sample.rank is not None:
            ranks.append(rank == sample.rank)
        if classify is by_gpualert and (cause != sample.cause or sample.rank not in (None, rank)):
            print(f"{sample.id}: {cause}, rank {rank}; labelled {sample.cause}, rank {sample.rank}")
    report(
        macro_f1=round(macro_f1(pairs), 3),
        errors=share([label != answer for label, answer in pairs]),
        hard_right=share(hard),
        false_alarms=share(alarms),
        rank_right=share(ranks),
    )
    assert len({answer for _, answer in pairs}) > 1, "one answer for every log: is it broken?"
