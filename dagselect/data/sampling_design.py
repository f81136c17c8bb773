"""Weights, clusters, strata and time order, and the resampling unit that they imply."""

from collections.abc import Mapping
from dataclasses import dataclass

from dagselect.errors import OptionError
from dagselect.utils.names import Names, normalize_names

MAX_CLUSTER_DIMENSIONS = 2


@dataclass(frozen=True)
class SamplingDesign:
    """The columns that describe how the rows were sampled.

    Parameters
    ----------
    weights : str, optional
        Column of analytic or sampling weights.
    cluster : tuple of str
        Up to two columns that identify clusters.
    strata : str, optional
        Column of the strata within which clusters, or else rows, were sampled.
    subpopulation : str, optional
        Column that is 1 in the rows to analyze, and 0 in the other sampled rows.
    frequency_weights : str, optional
        Column of the number of observations that each row represents.
    time : str, optional
        Column of a panel's periods, or of the order of a single series.
    unit : str, optional
        Column that identifies the units of a panel.

    Examples
    --------
    >>> SamplingDesign.from_options(cluster=["firm", "year"], weights="size").columns
    ('size', 'firm', 'year')
    """

    weights: str | None = None
    cluster: tuple[str, ...] = ()
    strata: str | None = None
    subpopulation: str | None = None
    frequency_weights: str | None = None
    time: str | None = None
    unit: str | None = None

    @classmethod
    def from_options(
        cls,
        *,
        weights: str | None = None,
        cluster: Names | None = None,
        strata: str | None = None,
        subpopulation: str | None = None,
        frequency_weights: str | None = None,
        time: str | None = None,
        unit: str | None = None,
    ) -> SamplingDesign:
        """Validate the keywords of a public function that have these names."""
        design = cls(
            _normalize_column("weights", weights),
            normalize_names(cluster),
            _normalize_column("strata", strata),
            _normalize_column("subpopulation", subpopulation),
            _normalize_column("frequency_weights", frequency_weights),
            _normalize_column("time", time),
            _normalize_column("unit", unit),
        )
        if len(design.cluster) > MAX_CLUSTER_DIMENSIONS:
            raise OptionError("cluster= takes the names of one or two columns of the data.")
        if design.is_survey and len(design.cluster) > 1:
            raise OptionError(
                "With strata= or subpopulation=, cluster= takes one column: the primary sampling "
                "unit."
            )
        return design

    @property
    def is_survey(self) -> bool:
        """Whether standard errors are computed by Taylor linearization."""
        return self.strata is not None or self.subpopulation is not None

    @property
    def numeric_columns(self) -> tuple[str, ...]:
        """The columns that multiply a row's weight, so that a zero drops the row."""
        names = (self.subpopulation, self.weights, self.frequency_weights)
        return normalize_names(name for name in names if name is not None)

    @property
    def grouping_columns(self) -> tuple[str, ...]:
        """The columns whose values are labels."""
        names = (*self.cluster, self.strata, self.time, self.unit)
        return normalize_names(name for name in names if name is not None)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of the data that the design reads."""
        return normalize_names(self.numeric_columns + self.grouping_columns)

    @property
    def psu_name(self) -> str | None:
        """The name of the clusters nested in strata, whose labels may recur across strata."""
        if self.strata is None or not self.cluster:
            return None
        return f"{self.cluster[0]} within {self.strata}"

    def get_resampling_unit(self, level_counts: Mapping[str, int]) -> str | None:
        """Return the column whose levels are resampled as blocks, or None to resample rows.

        Under two-way clustering it is the dimension with fewer clusters. That dimension limits
        the degrees of freedom, and contains the other if they are nested.

        >>> SamplingDesign(cluster=("firm", "year")).get_resampling_unit({"firm": 90, "year": 12})
        'year'
        """
        return min(self.cluster, key=level_counts.__getitem__, default=None)


UNWEIGHTED_DESIGN = SamplingDesign()


def _normalize_column(option: str, name: object) -> str | None:
    if isinstance(name, bool) or not isinstance(name, str | int | None):
        noun = "the weights" if option.endswith("weights") else "it as a column"
        raise OptionError(f"{option}= takes a column's name. Add {noun} to the data.")
    return None if name is None else str(name)
