"""The figures of reports."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from sklearn.metrics import precision_recall_curve, roc_auc_score, roc_curve

from napari_wsitx.classes import Color
from napari_wsitx.learning import metrics

_MOST_DOTS = 20_000
_GROUP_COLORS = {"right": "#009e73", "wrong": "#d55e00", "foreign": "#0072b2"}


def reliability(confidence: np.ndarray, right: np.ndarray) -> Figure:
    figure = _figure(1)
    axes = figure.axes[0]
    counts, mean_confidence, accuracy = metrics.reliability(confidence, right)
    axes.plot([0, 1], [0, 1], color="grey", linestyle=":")
    axes.plot(mean_confidence, accuracy)
    axes.scatter(mean_confidence, accuracy, s=10 + 300 * counts / counts.sum())
    axes.set(xlabel="aleatoric confidence (dot area: tiles)", ylabel="accuracy")
    return figure


def confusion(counts: np.ndarray, classes: Sequence[str]) -> Figure:
    figure = _figure(1, size=min(3 + 0.35 * len(classes), 14))
    axes = figure.axes[0]
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(counts):
        color = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=color, fontsize="small")
    axes.set_xticks(range(len(classes)), classes, rotation=45, ha="right", parse_math=False)
    axes.set_yticks(range(len(classes)), classes, parse_math=False)
    axes.set(xlabel="predicted", ylabel="labelled")
    return figure


def histograms(groups: Mapping[str, Mapping[str, np.ndarray]]) -> Figure:
    """For each group of tiles, each confidence by name."""
    names = list(groups["right"])
    figure = _figure(len(names))
    for axes, name in zip(figure.axes, names, strict=True):
        edges = np.histogram_bin_edges(np.concatenate([each[name] for each in groups.values()]).astype(float), 30)
        for group, confidences in groups.items():
            if count := len(confidences[name]):
                shares = np.histogram(confidences[name], edges)[0] / count
                axes.stairs(shares, edges, fill=True, alpha=0.5, color=_GROUP_COLORS[group], label=f"{group} ({count})")
        axes.set(xlabel=f"{name} confidence", ylabel="share of the group")
        axes.legend()
    return figure


def detection(target: np.ndarray, scores: Mapping[str, np.ndarray]) -> Figure:
    figure = _figure(2)
    roc, precision_recall = figure.axes
    for name, score in scores.items():
        roc.plot(*roc_curve(target, score)[:2], label=f"{name}: {roc_auc_score(target, score):.3f}")
        precision, recall, _ = precision_recall_curve(target, score)
        precision_recall.plot(recall, precision, drawstyle="steps-post")
    roc.set(title="ROC", xlabel="false positive rate", ylabel="true positive rate")
    roc.legend(title="area")
    precision_recall.set(title="Precision and recall", xlabel="recall", ylabel="precision", ylim=(0, 1.02))
    return figure


def scatter(places: np.ndarray, labels: np.ndarray, classes: Sequence[str], colors: Sequence[Color]) -> Figure:
    figure = _figure(1, size=7)
    axes, shown = figure.axes[0], np.random.default_rng(0).permutation(len(places))[:_MOST_DOTS]
    axes.scatter(places[shown, 0], places[shown, 1], s=8, c=np.divide(colors, 255)[labels[shown]], linewidths=0)
    _add_legend(figure, classes, colors)
    axes.set(xticks=[], yticks=[])
    return figure


def masks(
    cases: Sequence[tuple[str, np.ndarray, np.ndarray, np.ndarray]], classes: Sequence[str], colors: Sequence[Color]
) -> Figure:
    """Each case is its caption, its pixels, and the true and the found class indices."""
    figure = Figure(figsize=(10.5, 3 * len(cases)), layout="constrained")
    table = np.array([*((*color, 140) for color in colors), (0, 0, 0, 0)], np.uint8)
    for row, (caption, pixels, *indices) in zip(figure.subplots(len(cases), 3, squeeze=False), cases, strict=True):
        for axes, title, mask in zip(row, (caption, "labelled", "predicted"), (None, *indices), strict=True):
            axes.imshow(pixels)
            if mask is not None:
                axes.imshow(table[mask], interpolation="nearest")
            axes.set_title(title, fontsize="small", parse_math=False)
            axes.set_axis_off()
    _add_legend(figure, classes, colors)
    return figure


def sweep(percents: Sequence[float], accuracies: Sequence[float], chosen: float) -> Figure:
    figure = _figure(1)
    axes = figure.axes[0]
    axes.plot(percents, accuracies, marker="o")
    axes.axvline(chosen, color="grey", linestyle=":", label="chosen")
    axes.set(xlabel="labels dropped, %", ylabel="cross-validated accuracy")
    axes.legend()
    return figure


def _add_legend(figure: Figure, classes: Sequence[str], colors: Sequence[Color]) -> None:
    handles = [Patch(color=tuple(np.divide(color, 255))) for color in colors]
    for text in figure.legend(handles, [f" {name}" for name in classes], loc="outside right upper").get_texts():
        text.set_parse_math(False)


def _figure(panels: int, size: float = 4) -> Figure:
    figure = Figure(figsize=(1.15 * size * panels, size), layout="constrained")
    figure.subplots(1, panels)
    return figure
