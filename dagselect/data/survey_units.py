"""The sampling units of a survey, counted before any row is dropped."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dagselect.data.sampling_design import SamplingDesign

# The label of the only stratum of a design without strata.
_SINGLE_STRATUM = pd.Index([0])


@dataclass(frozen=True, eq=False)
class UnitCounts:
    """One partition's row counts, by stratum or by (stratum, cluster)."""

    counts: pd.Series

    @classmethod
    def from_columns(
        cls, design: SamplingDesign, columns: Mapping[str, pd.Categorical], row_count: int
    ) -> UnitCounts:
        """Count the rows whose stratum and cluster are known."""
        strata = np.zeros(row_count, int) if design.strata is None else columns[design.strata]
        labels = pd.DataFrame(
            dict(enumerate([strata, *(columns[name] for name in design.cluster)]))
        )
        counts = labels.groupby(list(labels.columns), observed=True).size()
        # Plain labels, because the categories of partitions can differ.
        return cls(
            counts.set_axis(pd.MultiIndex.from_frame(counts.index.to_frame().astype(object)))
        )


def count_stratum_units(
    design: SamplingDesign, partitions: Sequence[UnitCounts], levels: Mapping[str, pd.Series]
) -> np.ndarray:
    """Return the number of sampled clusters, or else rows, of each stratum in `levels`."""
    counts = pd.concat([partition.counts for partition in partitions])
    if design.cluster:
        counts = pd.Series(1, counts.index.unique())
    strata = _SINGLE_STRATUM if design.strata is None else levels[design.strata].index
    return counts.groupby(level=0, sort=False).sum().reindex(strata).to_numpy()


def nest_clusters(strata: pd.Categorical, clusters: pd.Categorical) -> pd.Categorical:
    """Return a level for each pair of a stratum and a cluster."""
    is_known = (strata.codes >= 0) & (clusters.codes >= 0)
    cluster_count = len(clusters.categories)
    pair_codes = strata.codes.astype(np.int64) * cluster_count + clusters.codes
    pairs, indices = np.unique_inverse(pair_codes[is_known])
    codes = np.full(len(is_known), -1)
    codes[is_known] = indices
    stratum_codes, cluster_codes = np.divmod(pairs, max(cluster_count, 1))
    # Tuples compare equal across partitions even if one holds integers and another floats.
    labels = zip(strata.categories[stratum_codes], clusters.categories[cluster_codes], strict=True)
    categories = pd.Index(list(labels), dtype=object, tupleize_cols=False)
    return pd.Categorical.from_codes(codes, categories, validate=False)
