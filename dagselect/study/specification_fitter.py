"""Least squares for specifications, on a study's data."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import cast

import numpy as np
import pandas as pd

from dagselect.data.dataset import Dataset
from dagselect.data.sources import Data
from dagselect.design.design_matrix import DesignMatrix
from dagselect.design.encoding import Contrast, encode_treatment
from dagselect.design.terms import list_fixed_effects, load_dataset
from dagselect.effects.least_squares import RegressionEstimate
from dagselect.effects.marginal_effects import Reparameterization, reparameterize_treatments
from dagselect.effects.model import EffectModel
from dagselect.effects.options import SharedOptions
from dagselect.effects.results import Estimate
from dagselect.effects.sensitivity.benchmarks import Benchmarks
from dagselect.errors import DagselectError, DataError, OptionError
from dagselect.formula.evaluator import Evaluator, filter_rows
from dagselect.formula.expressions import Call, Column, format_expression, get_columns
from dagselect.formula.terms import Term, deduplicate_terms
from dagselect.numerics.tasks import is_dask_collection
from dagselect.specification.filters import evaluate_filters
from dagselect.specification.specification import Specification
from dagselect.study.context import StudyContext
from dagselect.study.nonlinear_fits import NONLINEAR_FAMILIES, fit_nonlinear
from dagselect.study.regressions import RegressionFamily, SubsetRegression
from dagselect.study.specification_reader import spans_intercept
from dagselect.utils.formatting import format_count
from dagselect.utils.names import normalize_names

MAX_REPEATED_ROWS = 10_000_000


def find_refit_obstacle(specification: Specification) -> str | None:
    """Return the reason why a fit would not give the model's estimate, if there is one."""
    if specification.refit_obstacle:
        return specification.refit_obstacle
    if specification.formula.instruments:
        return "An instrumental-variable model is not least squares."
    is_fitted = specification.family in NONLINEAR_FAMILIES and not specification.fit_summary
    if specification.family != "linear" and not is_fitted:
        return f"{specification.command or specification.family} is not least squares."
    return None


def drop_singletons(specification: Specification, frame: Data, mask: np.ndarray) -> np.ndarray:
    """Return `mask` without the rows that are alone in a level of a fixed effect."""
    effects = specification.formula.fixed_effects
    groupings = [list(term.variables) for term in effects]
    factors = {k: v for term in effects for k, v in zip(term.variables, term.factors, strict=True)}
    evaluator = Evaluator.from_data(frame, get_columns(*factors.values()))
    evaluator = evaluator.prepare_state(*factors.values())
    columns = {
        name: np.concatenate(evaluator.map(itemgetter(factor))) for name, factor in factors.items()
    }
    rows = pd.DataFrame(columns, index=range(len(mask)))[mask]
    # Dropping a singleton of one fixed effect can create a singleton of another.
    previous_count = None
    while len(rows) != previous_count:
        previous_count = len(rows)
        for grouping in groupings:
            rows = rows[rows.duplicated(grouping, keep=False)]
    return np.isin(np.arange(len(mask)), rows.index)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class FormulaEstimate(RegressionEstimate):
    """The OLS estimate of a specification. A variable's benchmark includes all of its terms.

    `interacted_controls` are the controls whose variables share a term with a treatment.
    """

    interacted_controls: frozenset[str]

    def resolve_benchmarks(self, benchmark: Benchmarks) -> dict[str, tuple[str, ...]]:
        benchmarks = super().resolve_benchmarks(benchmark)
        for label, controls in benchmarks.items():
            if not self.interacted_controls.isdisjoint(controls):
                raise OptionError(
                    f"The benchmark {label!r} shares a term with the treatment, so its strength "
                    "cannot be measured separately. Choose another, or omit the interaction."
                )
        return benchmarks


@dataclass(frozen=True, eq=False)
class SpecificationFit:
    """An estimate, and a regression with the same column space as its specification."""

    estimate: Estimate
    regression: SubsetRegression


class SpecificationFitter:
    """Fits specifications on the study's data, or on `frame`.

    Those of `specifications` that differ only in untransformed controls share one design matrix.
    A treatment that is interacted or raised to a power gets its average marginal effect. One that
    enters only as `log(x)` gets that term's effect, or with `original_units` the average one of x.

    >>> from dagselect.study.specification_reader import read_specification
    >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [0, 1, 4, 9, 16, 26]}
    >>> context = StudyContext("x -> y", data, treatment="x", outcome="y")
    >>> fitter = SpecificationFitter(context)
    >>> fitter.fit(read_specification(context, "y ~ x + I(x**2)")).estimate.estimand
    'average marginal effect'
    >>> fitter.get_usable_mask(read_specification(context, "y ~ log(x)")).tolist()[:2]
    [False, True]
    """

    def __init__(
        self,
        context: StudyContext,
        specifications: Iterable[Specification] = (),
        frame: Data = None,
        *,
        original_units: bool = False,
    ) -> None:
        self._context = context
        self._frame = frame
        self._original_units = original_units
        self._separate_designs: dict[Specification, _SpecificationDesign] = {}
        self._shared_designs: dict[Specification, _SpecificationDesign] = {}
        groups = defaultdict(list)
        for specification in specifications:
            groups[self._get_sharing_key(specification)].append(specification)
        for group in groups.values():
            if len(group) > 1:
                terms = deduplicate_terms(term for member in group for term in member.formula.terms)
                union = replace(group[0], formula=replace(group[0].formula, terms=terms))
                self._shared_designs |= dict.fromkeys(group, self._create_design(union, frame))

    def fit(
        self, specification: Specification, row_mask: np.ndarray | None = None
    ) -> SpecificationFit:
        """Fit on all the usable rows, or on those of them in `row_mask`."""
        if obstacle := find_refit_obstacle(specification):
            raise OptionError(obstacle)
        if specification.weight_type == "frequency" and specification.weights is not None:
            return self._fit_repeated_rows(specification, row_mask)
        if specification.drops_singletons and specification.formula.fixed_effects:
            usable_mask = self.get_usable_mask(specification)
            mask = usable_mask if row_mask is None else usable_mask & row_mask
            reduced_mask = drop_singletons(specification, self._get_frame(specification), mask)
            if count := int(mask.sum() - reduced_mask.sum()):
                row_mask = reduced_mask
                specification = specification.with_note(
                    f"Dropped {format_count(count, 'row')} in singleton fixed-effect levels."
                )
        if row_mask is None:
            return self._get_design(specification).fit(specification)
        for allow_shared in (False, True):
            design = self._get_design(specification, allow_shared)
            if np.array_equal(design.usable_mask, row_mask):
                return design.fit(specification)
        frame = filter_rows(self._get_frame(specification), specification.columns, row_mask)
        return self._create_design(specification, frame).fit(specification)

    def get_usable_mask(
        self, specification: Specification, *, allow_shared: bool = False
    ) -> np.ndarray:
        """Return the mask of the rows that pass the filters and have a value for every term.

        With `allow_shared`, a row may also be excluded for another specification's missing value.
        """
        return self._get_design(specification, allow_shared).usable_mask

    def _get_frame(self, specification: Specification) -> Data:
        return self._context.frame(specification.columns) if self._frame is None else self._frame

    def _fit_repeated_rows(
        self, specification: Specification, row_mask: np.ndarray | None
    ) -> SpecificationFit:
        """Fit a model with frequency weights, each of which is a number of identical rows."""
        weights, mask = specification.weights, self.get_usable_mask(specification)
        assert weights is not None
        mask = mask if row_mask is None else mask & row_mask
        frame = filter_rows(self._get_frame(specification), specification.columns, mask)
        counts = np.concatenate(
            Evaluator.from_data(frame, get_columns(weights)).map(lambda values: values[weights])
        )
        if is_dask_collection(frame) or (counts % 1).any() or counts.sum() > MAX_REPEATED_ROWS:
            raise OptionError(
                "Frequency weights are fitted only for data in memory, and must be integers that "
                f"sum to at most {MAX_REPEATED_ROWS:,}."
            )
        repeated = frame.iloc[np.repeat(np.arange(len(frame)), counts.astype(int))]
        unweighted = replace(specification, weights=None)
        return self._create_design(unweighted, repeated).fit(unweighted)

    def _get_design(
        self, specification: Specification, allow_shared: bool = False
    ) -> _SpecificationDesign:
        """Return the shared design if it has the specification's rows, or with `allow_shared`."""
        if (shared := self._shared_designs.get(specification)) is not None:
            try:
                if not shared.drops_extra_rows(specification) or allow_shared:
                    return shared
            except DagselectError:
                # The error may be another specification's. If not, a separate design raises it.
                del self._shared_designs[specification]
        if specification not in self._separate_designs:
            self._separate_designs[specification] = self._create_design(specification, self._frame)
        return self._separate_designs[specification]

    def _create_design(self, specification: Specification, frame: Data) -> _SpecificationDesign:
        return _SpecificationDesign(self._context, specification, frame, self._original_units)

    def _get_sharing_key(self, specification: Specification) -> Hashable:
        """Return everything in a specification except its untransformed controls."""
        context, formula = self._context, specification.formula
        if not spans_intercept(context, formula):
            # The encoding of one categorical control then depends on the presence of the others.
            return specification
        target_columns = {*context.get_columns(context.treatments), *formula.outcome_columns}
        other_terms = frozenset(
            term
            for term in formula.terms
            if term.is_categorical or term.plain_column in {None, *target_columns}
        )
        return (
            formula.outcome,
            other_terms,
            formula.intercept,
            formula.fixed_effects,
            specification.pending_filters,
            specification.language,
            specification.counts_nested_effects,
            specification.baseline_rules,
            specification.weights,
            repr(sorted(specification.options.items())),
        )


class _SpecificationDesign:
    """The dataset and design matrices of a specification, which are built on first use.

    Methods that take a specification accept any that lacks only some untransformed controls.
    """

    def __init__(
        self, context: StudyContext, specification: Specification, frame: Data, original_units: bool
    ) -> None:
        self._context = context
        self._specification = specification
        self._given_frame = frame
        self._original_units = original_units
        self._treatments = context.get_columns(context.treatments)
        self._has_intercept = spans_intercept(context, specification.formula)
        terms = specification.formula.terms
        self._treatment_terms = [term for term in terms if self._contains_treatment(term)]
        self._factor_treatments = _find_factor_treatments(self._treatments, self._treatment_terms)
        self._simplified_terms = _simplify_terms(specification)
        self._estimates: dict[frozenset[str], RegressionEstimate] = {}

    @property
    def usable_mask(self) -> np.ndarray:
        if self._filter_mask is None:
            return self._dataset.complete_mask
        mask = self._filter_mask.copy()
        mask[self._filter_mask] = self._dataset.complete_mask
        return mask

    def drops_extra_rows(self, specification: Specification) -> bool:
        """Return whether a control that `specification` lacks has missing values."""
        extra_terms = set(self._specification.formula.terms).difference(specification.formula.terms)
        missing = self._dataset.summary.missing
        return any(term.plain_column in missing for term in extra_terms)

    def fit(self, specification: Specification) -> SpecificationFit:
        terms = [term for term in specification.formula.terms if not self._contains_treatment(term)]
        names = {term: str(self._simplified_terms[term]) for term in terms}
        remainders = self._reparameterization.remainder_columns if self._reparameterization else ()
        regression = self._family.select_controls([*names.values(), *remainders])
        if specification.family != "linear":
            return SpecificationFit(fit_nonlinear(regression, specification), regression)
        controls = regression.model.controls
        if frozenset(controls) not in self._estimates:
            self._estimates[frozenset(controls)] = regression.fit()
        estimate = self._estimates[frozenset(controls)]

        terms_by_variable = defaultdict(list)
        for term, name in names.items():
            for variable in {
                *term.columns,
                *filter(None, map(self._context.get_node, term.columns)),
            }:
                terms_by_variable[variable].append(name)
        modifiers = {column for term in self._treatment_terms for column in term.columns}
        interacted = [
            name for term, name in names.items() if not modifiers.isdisjoint(term.columns)
        ]
        notes = [*estimate.notes, *specification.notes]
        if (mask := self._filter_mask) is not None:
            notes.append(f"The filter keeps {mask.sum():,} of {len(mask):,} rows.")
        formula_estimate = FormulaEstimate.from_estimate(
            estimate,
            model=estimate.model.replace_controls(controls),
            controls=tuple(name for name in controls if name in estimate.controls),
            columns_by_node={name: tuple(names) for name, names in terms_by_variable.items()},
            interacted_controls=frozenset([*interacted, *remainders]),
            notes=tuple(notes),
        )
        return SpecificationFit(formula_estimate, regression)

    def _contains_treatment(self, term: Term) -> bool:
        return any(column in self._treatments for column in term.columns)

    @cached_property
    def _input_frame(self) -> Data:
        if self._given_frame is None:
            return self._context.frame(self._specification.columns)
        return self._given_frame

    @cached_property
    def _filter_mask(self) -> np.ndarray | None:
        if not (filters := self._specification.pending_filters):
            return None
        evaluator = Evaluator.from_data(self._input_frame, self._specification.columns)
        mask = evaluate_filters(evaluator, filters, self._specification.language)
        if not mask.any():
            conditions = " and ".join(map(str, filters))
            raise DataError(f"No row meets 'if {conditions}'. Check the condition's values.")
        return mask

    @cached_property
    def _filtered_frame(self) -> Data:
        if self._filter_mask is None:
            return self._input_frame
        return filter_rows(self._input_frame, self._specification.columns, self._filter_mask)

    @cached_property
    def _model(self) -> EffectModel:
        specification, formula = self._specification, self._specification.formula
        assert formula.outcome is not None
        used_columns = {column for term in self._treatment_terms for column in term.columns}
        for name in self._treatments:
            if name not in used_columns:
                raise OptionError(f"The model has no term in the treatment {name!r}. Add one.")
        options = cast(SharedOptions, dict(specification.options))
        options["absorb"] = list_fixed_effects(formula.fixed_effects)
        if specification.weights is not None:
            options["weights"] = format_expression(specification.weights)
        simplified = self._simplified_terms
        options["categorical"] = [
            # A script has chosen its own encoding.
            *normalize_names(None if specification.language else options.get("categorical")),
            *(str(simplified[term]) for term in formula.terms if simplified[term] != term),
            *self._factor_treatments,
        ]
        if options.get("treated") is not None or options.get("baseline") is not None:
            options["categorical"] = [*normalize_names(options["categorical"]), *self._treatments]
        controls = [
            str(simplified[term]) for term in formula.terms if not self._contains_treatment(term)
        ]
        outcome = format_expression(formula.outcome)
        return EffectModel.from_options(outcome, self._treatments, controls, **options)

    @cached_property
    def _dataset(self) -> Dataset:
        specification, model = self._specification, self._model
        outcome, weights = specification.formula.outcome, specification.weights
        terms = [
            *(Term((variable,)) for variable in filter(None, [outcome])),
            *map(Term.from_column, self._treatments),
            *self._simplified_terms.values(),
            *(Term((variable,)) for variable in filter(None, [weights])),
        ]
        return load_dataset(
            self._filtered_frame,
            terms,
            fixed_effects=specification.formula.fixed_effects,
            categorical=model.categorical,
            sampling_design=model.sampling_design,
            treatment=self._treatments[0],
            drop_infinite=True,
            check_categorical=False,
        )

    def _get_baseline(self, treatment: str) -> object:
        """The baseline of `C(treatment)` defaults to its `ref=`, or else to its lowest number."""
        model, factor = self._model, self._factor_treatments.get(treatment)
        if factor is None or model.treated is not None or model.baseline is not None:
            return model.baseline
        levels = self._dataset.levels[treatment].index
        if rule := self._specification.baseline_rules.get(treatment):
            if rule == "frequent":
                return self._dataset.levels[treatment].idxmax()
            position = len(levels) if rule == "last" else int(rule.removeprefix("#"))
            if not 0 < position <= len(levels):
                raise DataError(f"{treatment} has no level at position {position}.")
            return levels[position - 1]
        return dict(factor.options).get("ref", levels[0] if levels.dtype.kind in "fiu" else None)

    @cached_property
    def _reparameterization(self) -> Reparameterization | None:
        """None if each treatment is one untransformed term, whose coefficient is its effect."""
        model, dataset, terms = self._model, self._dataset, self._treatment_terms
        is_plain = len(terms) == len(self._treatments) and all(term.plain_column for term in terms)
        # A model has one baseline, which several treatments written with C() cannot share.
        if is_plain and (len(terms) == 1 or not self._factor_treatments):
            return None
        terms = [self._simplified_terms[term] for term in terms]
        weights = self._specification.weights
        expressions = [factor for term in terms for factor in term.factors]
        expressions += filter(None, [weights])
        evaluator = Evaluator.from_data(
            self._filtered_frame, get_columns(*expressions), dataset.expression_state
        )
        encodings = [
            encode_treatment(
                dataset, name, treated=model.treated, baseline=self._get_baseline(name)
            )
            for name in self._treatments
        ]
        return reparameterize_treatments(
            dataset,
            evaluator.prepare_state(*expressions, categorical=model.categorical),
            terms,
            encodings,
            weights=weights,
            intercept=self._has_intercept,
            original_units=self._original_units,
        )

    @cached_property
    def _family(self) -> RegressionFamily:
        model, dataset = self._model, self._dataset
        if len(self._treatments) == 1:
            model = model.replace_options(baseline=self._get_baseline(self._treatments[0]))
        if reparameterization := self._reparameterization:
            dataset = reparameterization.dataset
            model = model.replace_controls([*model.controls, *reparameterization.remainder_columns])
            model = model.replace_estimand(
                treatments=reparameterization.effect_columns,
                summary="coefficient" if reparameterization.is_identity else "average_marginal",
            )
        build_design = partial(
            _build_design,
            dataset,
            reparameterization.contrasts if reparameterization else None,
            self._has_intercept,
            self._specification.counts_nested_effects,
        )
        return RegressionFamily(dataset, model, build_design)


def _build_design(
    dataset: Dataset,
    contrasts: tuple[Contrast, ...] | None,
    has_intercept: bool,
    counts_nested_effects: bool,
    model: EffectModel,
    absorbed_terms: tuple[str, ...],
) -> DesignMatrix:
    """`contrasts` are those of reparameterized treatments, whose columns are already numeric."""
    design = DesignMatrix.from_dataset(
        dataset,
        model.outcome,
        model.controls,
        treatments=model.treatments,
        treated=None if contrasts else model.treated,
        baseline=None if contrasts else model.baseline,
        fixed_effects=model.absorb,
        absorbed_terms=absorbed_terms,
        intercept=has_intercept,
        leverage=model.needs_leverage,
    )
    return replace(
        design, contrasts=contrasts or design.contrasts, counts_nested_effects=counts_nested_effects
    )


def _simplify_terms(specification: Specification) -> dict[Term, Term]:
    """Map `C(g)` to the column g if nothing else uses g, and every other term to itself."""
    formula = specification.formula
    usage_counts = Counter(column for term in formula.terms for column in term.columns)
    usage_counts.update(get_columns(*filter(None, [formula.outcome, specification.weights])))
    return {
        term: Term.from_column(term.plain_column)
        if term.plain_column and usage_counts[term.plain_column] == 1
        else term
        for term in formula.terms
    }


def _find_factor_treatments(treatments: Iterable[str], terms: Iterable[Term]) -> dict[str, Call]:
    """Return the `C()` call of each treatment that occurs in no other form."""
    factors = {factor for term in terms for factor in term.factors}
    calls = {}
    for name in treatments:
        match [factor for factor in factors if name in get_columns(factor)]:
            case [Call("C", [Column()]) as call]:
                calls[name] = call
    return calls
