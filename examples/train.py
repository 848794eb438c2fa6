"""A toy training job that needs only Python. It fails, and its last error is not the cause.

After the third epoch it saves to a folder that does not exist, and its clean-up then fails too.
"""

import csv
import random
import time
from pathlib import Path

EPOCHS, STEPS = 4, 20


def train_step(weight):
    x = random.gauss(0, 1)
    error = weight * x - 3 * x
    return weight - 0.02 * error * x, (weight - 3) ** 2 + random.uniform(0, 0.3)


def save_checkpoint(weight, epoch):
    Path("no-such-volume/checkpoints", f"epoch{epoch}.txt").write_text(str(weight))


def main():
    random.seed(1)
    weight, summary = 0.0, {}
    try:
        with open("metrics.csv", "w", newline="") as file:
            metrics = csv.writer(file)
            metrics.writerow(["epoch", "train_loss", "val_loss"])
            for epoch in range(1, EPOCHS + 1):
                for step in range((epoch - 1) * STEPS + 1, epoch * STEPS + 1):
                    weight, loss = train_step(weight)
                    if step % 5 == 0:
                        print(f"epoch {epoch} step {step} loss {loss:.4f} lr 2e-02")
                    time.sleep(0.02)
                metrics.writerow([epoch, round(loss, 4), round((weight - 3) ** 2 + 0.2, 4)])
                if epoch == 3:
                    save_checkpoint(weight, epoch)
        summary["best"] = weight
    finally:
        print("best weight:", summary["best"])


main()
