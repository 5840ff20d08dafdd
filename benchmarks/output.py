"""Figures with their errors, tables in Markdown, and plots."""

import numpy as np


def error_of(values):
    return np.std(values, ddof=1) / len(values) ** 0.5 if len(values) > 1 else np.nan


def with_error(values, digits=1):
    return f"{np.mean(values):.{digits}f} ± {error_of(values):.{digits}f}"


def geometric_mean(groups):
    """Of the groups' means, with its standard error."""
    mean = np.exp(np.mean([np.log(np.mean(values)) for values in groups]))
    return mean, mean * np.linalg.norm([error_of(values) / np.mean(values) for values in groups]) / len(groups)


def table(headings, rows):
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in (headings, ["---"] * len(headings), *rows))


def plot(path, curves, label, log=False):
    """A panel for each task, with a line for each contender: {task: {contender: (seeds, experiments)}}."""
    from matplotlib.figure import Figure

    columns, names = min(4, len(curves)), list(dict.fromkeys(name for own in curves.values() for name in own))
    figure, lines = Figure((4 * columns, 3 * -(-len(curves) // columns) + 1), layout="constrained"), {}
    for position, (task, own) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(-(-len(curves) // columns), columns, position, title=task, xlabel="Experiments")
        axes.set(ylabel=label, yscale="log" if log else "linear")
        for name, values in own.items():
            style = {"color": f"C{names.index(name)}", "linestyle": "-" if name.startswith("Labtide") else "--"}
            (lines[name],) = axes.plot(np.arange(values.shape[1]) + 1, values.mean(axis=0), **style)
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=5)
    figure.savefig(path, dpi=110)
