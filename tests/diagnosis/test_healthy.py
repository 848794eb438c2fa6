"""Runs that went well raise no alarm, and a diverged one does, whatever its exit status."""

import pytest

from gpualert import explain

HARMLESS = [
    "WARNING: CUDA out of memory, retrying with a smaller batch",
    "wandb: Network error (ConnectionError), entering retry loop.",
    "[deepspeed] OVERFLOW! Rank 0 Skipping step. Attempted loss scale: 65536, reducing to 32768",
    "E external/xla/cuda_dnn.cc:9261] Unable to register cuDNN factory: already registered",
    "W dso_loader.cc:64] Could not load dynamic library 'libnvinfer.so.7'; dlerror: not found",
    "gpu1:7:7 [0] NCCL INFO NET/Plugin: libnccl-net.so: cannot open shared object file",
    "step 21 loss nan lr 3e-4",
    "MeanSquaredError: 0.25",
    "per-class IoU: [0.8, nan, 0.7]",
    "number of nan iterations: 0",
    "sample: my nan baked bread at a loss",
]

DIVERGED = [
    "step {n} loss nan lr 3e-4",
    "Epoch 1/9 | iter {n}/500 | train_loss: NaN",
    "{{'loss': 0.0, 'grad_norm': nan, 'learning_rate': 2e-05, 'epoch': 0.{n}}}",
    "iteration {n}/900 | consumed samples: 4096 | grad norm: nan | number of nan iterations: 0",
    "\r 40%|████  | {n}/90 [00:01<00:02,  3.1it/s, loss=nan]",
    "{n}/90 [====>.....] - ETA: 3s - loss: nan - accuracy: 0.1000",
    "Average loss for epoch {n}: nan",
    "train epoch[{n}] loss:nan: 100%|████| 10/10",
    "step {n} loss tensor(inf, device='cuda:0')",
]


@pytest.mark.parametrize("exit_code", [0, None])
@pytest.mark.parametrize("line", HARMLESS)
def test_a_harmless_line(steps, line, exit_code):
    verdict = explain(f"{steps(1, 20)}{line}\n{steps(22, 40)}".encode(), exit_code)
    assert (verdict.cause, verdict.evidence) == ("none", None)


@pytest.mark.parametrize("line", HARMLESS)
def test_a_harmless_line_is_not_blamed_for_a_later_failure(steps, line):
    assert explain(f"{steps(1, 20)}{line}\n{steps(22, 40)}".encode(), 1).cause == "unknown"


def test_a_traceback_that_training_outlived(raised, steps):
    log = steps(1, 20) + raised("ConnectionError: Connection refused") + steps(21, 60)
    assert explain(log.encode()).cause == "none"


def test_an_exception_ignored_at_exit(raised, steps):
    log = steps(1, 20) + "Exception ignored in: <function Pool.__del__>\n" + raised("OSError: 9")
    assert explain(log.encode()).cause == "none"


def test_a_loss_scaler_warming_up():
    norms = ["inf"] * 8 + ["2.5"] * 3
    log = "".join(f"step {n} loss 6.1 grad_norm {norm}\n" for n, norm in enumerate(norms))
    assert explain(log.encode(), 0).cause == "none"


def test_a_loss_that_recovers(steps):
    log = steps(1, 20) + steps(21, 30, loss="nan") + steps(31, 40)
    assert explain(log.encode(), 0).cause == "none"


@pytest.mark.parametrize("line", DIVERGED)
def test_a_loss_that_stays_nan_at_exit_0(steps, line):
    log = steps(1, 20) + "".join(line.format(n=n) + "\n" for n in range(21, 30)) + "done\n"
    verdict = explain(log.encode(), 0)
    assert (verdict.cause, verdict.evidence.line) == ("nan_loss", 21)


def test_a_nan_loss_explains_the_crash_that_follows(raised, steps):
    log = steps(1, 20) + steps(21, 30, loss="nan") + raised("ValueError: Input contains NaN.")
    verdict = explain(log.encode(), 1)
    assert (verdict.cause, verdict.evidence.line) == ("nan_loss", 21)
