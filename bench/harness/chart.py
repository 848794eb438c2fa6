"""Draws the overhead table as bars."""

from matplotlib.figure import Figure

from harness.works import ORIGINAL

OURS, THEIRS, PEER = "#1a7f64", "#c0563b", "#9aa3ab"
COLUMNS = 2


def draw(tables, path):
    rows = -(-len(tables) // COLUMNS)
    figure = Figure(figsize=(10, 1.9 * rows), layout="constrained")
    for number, table in enumerate(tables, 1):
        axes = figure.add_subplot(rows, COLUMNS, number)
        names, values = list(table.values), list(table.values.values())
        colors = [THEIRS if n == ORIGINAL else OURS if "gpualert" in n else PEER for n in names]
        bars = axes.barh(names, values, color=colors, height=0.65)
        axes.bar_label(bars, [table.show(name) for name in names], padding=4)
        axes.set_title(table.work.replace("`", '"'), loc="left", fontweight="bold", fontsize=11)
        axes.set(xlim=(0, max(values) * 1.3), xticks=[])
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=100)
