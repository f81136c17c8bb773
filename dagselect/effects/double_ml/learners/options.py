"""Resolution of the `learner` and `treatment_learner` options."""

from collections.abc import Mapping
from functools import partial

from dagselect.effects.double_ml.cross_fitting import Learner
from dagselect.effects.double_ml.learners.boosting import fit_boosting
from dagselect.effects.double_ml.learners.linear import LINEAR_SOLVERS, fit_linear
from dagselect.effects.double_ml.learners.scikit_learn import (
    ScikitLearnEstimator,
    check_scikit_learn_estimator,
    fit_forest,
    fit_scikit_learn,
)
from dagselect.effects.double_ml.learners.stack import fit_stack
from dagselect.errors import DataError, OptionError
from dagselect.utils.names import check_known_names
from dagselect.utils.validation import check_choice

type LearnerOption = str | ScikitLearnEstimator

DEFAULT_LEARNER = "stack"
ROLES = ("outcome", "treatment", "instrument")
LINEAR_LEARNERS = frozendict({name: partial(fit_linear, name) for name in LINEAR_SOLVERS})
NAMED_LEARNERS: Mapping[str, Learner] = frozendict(
    stack=fit_stack, **LINEAR_LEARNERS, forest=fit_forest, boosting=fit_boosting
)


def resolve_learners(
    learner: LearnerOption | Mapping[str, LearnerOption] | None,
    treatment_learner: LearnerOption | None,
    *,
    is_distributed: bool,
) -> dict[str, Learner]:
    """Return the learner of each role. The instrument's defaults to the treatment's."""
    options = dict(learner) if isinstance(learner, Mapping) else {}
    check_known_names(options, ROLES, kind="nuisance", location="DML")
    if treatment_learner is not None and "treatment" in options:
        raise OptionError("learner= and treatment_learner= both name the treatment's. Give one.")
    default = DEFAULT_LEARNER if learner is None or isinstance(learner, Mapping) else learner
    options.setdefault("outcome", default)
    options.setdefault("treatment", default if treatment_learner is None else treatment_learner)
    options.setdefault("instrument", options["treatment"])
    learners = {role: _resolve_learner(option) for role, option in options.items()}
    if is_distributed and not set(learners.values()) <= set(LINEAR_LEARNERS.values()):
        raise DataError(
            "Trees and scikit-learn estimators need every row in memory. For a Dask frame, pass "
            "learner='lasso', 'ridge' or 'linear', or else pass `data.compute()`."
        )
    return learners


def can_predict_new_rows(learners: Mapping[str, Learner]) -> bool:
    """Return whether every learner keeps its fitted models."""
    return set(learners.values()) <= {fit_stack, fit_boosting, *LINEAR_LEARNERS.values()}


def supports_fixed_effects(learners: Mapping[str, Learner]) -> bool:
    return set(learners.values()) <= set(NAMED_LEARNERS.values()) - {fit_forest}


def _resolve_learner(option: LearnerOption) -> Learner:
    if isinstance(option, str):
        return NAMED_LEARNERS[check_choice("learner", option, NAMED_LEARNERS)]
    if isinstance(option, type):
        raise OptionError(f"The learner is a class. Pass an instance: {option.__name__}().")
    if not all(hasattr(option, method) for method in ("fit", "predict", "get_params")):
        raise OptionError(
            f"learner={option!r} is not a scikit-learn estimator. Pass one, or one of "
            f"{', '.join(map(repr, NAMED_LEARNERS))}."
        )
    check_scikit_learn_estimator(option)
    return partial(fit_scikit_learn, option)
