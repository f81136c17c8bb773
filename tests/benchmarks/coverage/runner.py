"""Coverage of 95% intervals: every method gets the same seeded samples."""

import argparse
import zlib

import numpy as np
from joblib import Parallel, delayed

EFFECTS = (0, 1)


def simulate_cell(design, effect, methods, draws):
    """For each method, return the coverage rate and the median interval width.

    A method maps (design, data) to an interval, or to None where it does not apply.
    """
    rng = np.random.default_rng(
        [zlib.crc32(f"{design.name} {design.n} {design.p}".encode()), effect]
    )
    intervals_by_method = {name: [] for name in methods}
    for _ in range(draws):
        data = design.simulate(effect, rng)
        for name, method in methods.items():
            if (interval := method(design, data)) is not None:
                intervals_by_method[name].append(interval)
    return {
        name: _summarize_intervals(np.array(intervals), effect)
        for name, intervals in intervals_by_method.items()
    }


def _summarize_intervals(intervals, effect):
    if not len(intervals):
        return None
    low, high = intervals.T
    return np.mean((low <= effect) & (effect <= high)), np.median(high - low)


def print_coverage_table(designs, methods):
    """Print a Markdown row for each design: coverage at each effect, then the width at the last."""
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", help="only the designs whose row starts like this")
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    designs_by_label = {f"{design.name} ({design.n}, {design.p})": design for design in designs}
    labels = [label for label in designs_by_label if label.startswith(tuple(options.names) or "")]
    cells = Parallel(options.jobs, return_as="generator")(
        delayed(simulate_cell)(designs_by_label[label], effect, methods, options.draws)
        for label in labels
        for effect in EFFECTS
    )
    print(f"| Design (n, p) | {' | '.join(methods)} |\n|---|{'--:|' * len(methods)}")
    for label in labels:
        results = [next(cells) for _ in EFFECTS]
        row = [_format_cell([result[name] for result in results]) for name in methods]
        print(f"| {label} | {' | '.join(row)} |", flush=True)


def _format_cell(summaries):
    if summaries[-1] is None:
        return ""
    coverages = " / ".join(f"{100 * coverage:.1f}" for coverage, _ in summaries)
    return f"{coverages} ({summaries[-1][1]:.2f})"
