"""How far a job got, its last metrics and its loss curve, from a log of any size."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import IO, NamedTuple

from gpualert.metrics.lines import Count, Reading, read_line
from gpualert.metrics.names import HELD_OUT, OPTIMIZER, Value
from gpualert.metrics.sample import WHOLE, Read, next_line, pick_lines, reader

_NEAR_END = 8 << 20

Points = list[tuple[float, float]]


class Curve(NamedTuple):
    axis: str
    """What x counts, such as "step"."""
    series: dict[str, Points]
    """Finite values only; the training loss comes first."""
    broken_at: float | None
    """Where the first series turned NaN or infinite for good."""
    end: float
    sampled: bool


class Progress(NamedTuple):
    step: Count | None
    epoch: Count | None
    metrics: dict[str, Value]
    """The last value of each."""
    curve: Curve | None


class _Moment(NamedTuple):
    """A line with metrics, and where the job stood when it printed them."""

    offset: int
    metrics: dict[str, Value]
    step: float | None
    epoch: float | None


def read_progress(log: IO[bytes] | bytes) -> Progress:
    """A long log is sampled, more densely towards its end and where the loss turned NaN."""
    read, size = reader(log)
    stretches = [(0, size)]
    if size > WHOLE:
        stretches.append((0, next_line(read, WHOLE // 8)))
        stretches.append((next_line(read, size - WHOLE // 2), size))
    if size > 2 * _NEAR_END:
        stretches.append((next_line(read, size - _NEAR_END), size))
    readings: dict[int, Reading] = {}
    for start, end in stretches:
        readings |= _read_stretch(read, start, end)
    moments, step, epoch = _follow(readings)
    loss = _choose_loss(moments, held_out=False) or _choose_loss(moments, held_out=True)
    while loss and size > WHOLE and (gap := _find_break(moments, loss)):
        readings |= _read_stretch(read, *gap)
        moments, step, epoch = _follow(readings)
        if _find_break(moments, loss) == gap:
            break
    metrics = {name: value for moment in moments for name, value in moment.metrics.items()}
    if all(name in OPTIMIZER and math.isfinite(value.number) for name, value in metrics.items()):
        metrics = {}
    curve = _draw_up_curve(moments, loss, size) if loss else None
    return Progress(step, epoch, metrics, curve)


def _read_stretch(read: Read, start: int, end: int) -> dict[int, Reading]:
    readings = {offset: read_line(line) for offset, line in pick_lines(read, start, end).items()}
    return {offset: reading for offset, reading in readings.items() if any(reading[:4])}


def _follow(readings: dict[int, Reading]) -> tuple[list[_Moment], Count | None, Count | None]:
    """The lines with metrics, and the last step and epoch.

    Keras prints the epoch, and Trainer the step, on another line than the loss.
    """
    moments: list[_Moment] = []
    step = epoch = bar = None
    changes, counted_at = 0, 0
    for offset, reading in sorted(readings.items()):
        before = (step, epoch, bar)
        epoch = reading.epoch or epoch
        if not reading.held_out:
            # A line without metrics may be a setting ("step: 10"), or a bar that loads data.
            if reading.step and (reading.metrics or not moments or reading.step > (step or (0,))):
                step = reading.step
            if reading.bar and (reading.metrics or not moments or _continues(bar, reading.bar)):
                bar = reading.bar
        changes += before != (step, epoch, bar)
        counted_at = len(moments) if reading.step or bar != before[2] else counted_at
        if reading.metrics:
            exact = epoch and _place_in_epochs(
                epoch, reading, moments[-1].epoch if moments else None
            )
            count = step or bar
            moments.append(_Moment(offset, reading.metrics, count and count.done, exact))
    if not any(name not in OPTIMIZER for moment in moments for name in moment.metrics):
        return (moments, step, epoch) if changes > 2 else (moments, None, None)
    # A count from before all the metrics is not the job's.
    return moments, (step or bar) if counted_at or len(moments) < 3 else None, epoch


def _place_in_epochs(epoch: Count, reading: Reading, before: float | None) -> float:
    """ "Epoch 2/10" counts from 1, so halfway through it is 1.5. A bare "epoch 2" gives 2.5."""
    start = epoch.done - 1 if epoch.total else epoch.done
    within = None if reading.held_out else reading.bar or reading.step
    if within and within.total:
        return start + within.done / within.total
    # A summary comes after its epoch's own lines.
    return before if before is not None and epoch.done < before <= start + 1 else epoch.done


def _continues(bar: Count | None, later: Count) -> bool:
    return bar is None or (later.total or 0) >= (bar.total or 0)


def _choose_loss(moments: Sequence[_Moment], held_out: bool) -> str | None:
    """The overall loss if there is one, else the loss that is logged most."""
    counts: dict[str, int] = {}
    for name in (name for moment in moments for name in moment.metrics):
        if "loss" in name and "best" not in name and name.startswith(HELD_OUT) == held_out:
            counts[name] = counts.get(name, 0) + 1
    overall = ("loss", "train_loss", "total_loss", "val_loss", "eval_loss", "test_loss")
    return max(counts, key=lambda name: counts[name] * (4 if name in overall else 1), default=None)


def _find_break(moments: Sequence[_Moment], loss: str) -> tuple[int, int] | None:
    """The offsets of the last finite loss, and of the one after it."""
    after = None
    for moment in reversed(moments):
        if loss in moment.metrics:
            if math.isfinite(moment.metrics[loss].number):
                return (moment.offset, after) if after else None
            after = moment.offset
    return None


def _draw_up_curve(moments: Sequence[_Moment], loss: str, size: int) -> Curve | None:
    own = [moment for moment in moments if loss in moment.metrics]
    axis, positions = _choose_axis(own, size)
    at = {moment.offset: x for moment, x in zip(own, positions, strict=True)}
    names = filter(None, [loss, _choose_loss(moments, held_out=True)])
    values: dict[str, dict[float, float]] = {name: {} for name in names}
    x = positions[0]
    for moment in moments:
        x = at.get(moment.offset, x)  # Validation has counts of its own, or none.
        for name in values.keys() & moment.metrics.keys():
            if abs(number := moment.metrics[name].number) < 1e300:
                values[name][x] = number
    series = {name: sorted(points.items()) for name, points in values.items() if points}
    if len(series.get(loss, ())) < 3:
        return None
    gap = _find_break(moments, loss)
    return Curve(axis, series, at[gap[1]] if gap else None, max(positions), size > WHOLE)


def _choose_axis(moments: Sequence[_Moment], size: int) -> tuple[str, list[float]]:
    """Steps, unless they start again each epoch; else epochs; else the place in the log."""
    for axis, counts in (
        ("step", [m.step for m in moments]),
        ("epoch", [m.epoch for m in moments]),
    ):
        known = [count for count in counts if count is not None]
        if len(set(known)) < max(3, len(counts) / 20) or None in counts[len(counts) // 10 + 1 :]:
            continue
        # Ranks print slightly out of order.
        tolerance = (max(known) - min(known)) / 20
        if all(earlier - later <= tolerance for earlier, later in pairwise(known)):
            return axis, [known[0]] * (len(counts) - len(known)) + known
    if size > WHOLE:
        return "% of the log", [100 * moment.offset / size for moment in moments]
    return "logged value", [float(index) for index in range(1, len(moments) + 1)]
