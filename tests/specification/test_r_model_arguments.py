"""The arguments, formula syntax and survey designs of R's model functions."""

import pytest

import dagselect as ds
from tests.specification.r_audits import GRAPH

FORMULA = "sales ~ price + income"
DESIGN = "s <- svydesign(~store, weights = ~rent, data = d)"


def write_script(directory, statements):
    path = directory / "analysis.R"
    path.write_text(f"d <- read.csv('d.csv')\n{statements}")
    return path


def audit_last_model(directory, statements):
    """Return the verdicts with and without the graph, for a model function of any name."""
    path, study = write_script(directory, statements), ds.Study(GRAPH)
    return {study.audit(path)[-1].valid, study.audit(ds.read_models(path)[-1]).valid}


@pytest.mark.parametrize(("variable", "valid"), [("age", True), ("visits", False)])
@pytest.mark.parametrize(
    "statements",
    [
        f"VAR <- 1:5; lm({FORMULA} + I(VAR^2), d)",
        f"VAR <- 2000; lm({FORMULA} + factor(VAR), d)",
        f"VAR <- 3; lm({FORMULA}, d, subset = VAR > 1)",
        f"plm({FORMULA} + VAR, d, index = 'store', model = 'w', effects = 'time')",
        f"glmer({FORMULA} + (1 | store), d, binomial, glmerControl(), sub = VAR > 0)",
        f"lmer({FORMULA} + VAR + (1 | store), d, ddf = 'Satterthwaite')",
        f"glmmTMB({FORMULA}, d, zi = ~VAR)",
        f"glmmTMB({FORMULA} + us(VAR | store), d)",
        f"clm({FORMULA}, data = d, nominal = ~VAR)",
        f"brm(bf({FORMULA}, sigma ~ VAR), d)",
        f"brm({FORMULA} + (VAR | label | gr(store)), d)",
        "brm(sales | resp_weights(VAR) + cens(flag) ~ price + income, d)",
        "brm(sales | subset(VAR > 0) ~ price + income, d)",
        "felm(rent | sales ~ price + income + VAR, d)",
        f"fit <- glm(rent ~ lat, data = subset(d, VAR > 0), subset = sales > 0)\n"
        f"lm({FORMULA}, fit$data)",
        f"lm(sales ~ ., model.frame({FORMULA} + VAR, d))",
        f"x <- ifelse('rent' %in% names(d), 'rent', 'VAR'); lm(paste('{FORMULA} +', x), d)",
        f"{DESIGN}; svyglm({FORMULA}, s, weights = VAR)",
        f"{DESIGN}; svyglm({FORMULA}, svystandardize(s, ~VAR, ~lat, c(0.5, 0.5)))",
        f"svyglm({FORMULA}, as_survey(svydesign(~store, weights = ~VAR, data = d)))",
        f"s <- update(readRDS('design.rds'), z = VAR > 0); svyglm({FORMULA}, subset(s, z))",
        "grid <- CJ(x = c('rent', 'VAR'), sorted = FALSE); row <- grid[2]\n"
        f"lm(paste('{FORMULA} +', row$x), d)",
        f"grid <- data.table(store = 1:3); d <- grid[d[VAR > 0], on = 'store']; lm({FORMULA}, d)",
        "grid <- mutate(tibble(x = c('rent', 'VAR')), label = str_to_title(x))\n"
        "lm(reformulate(c('price', 'income', grid[, 'x'][[1]]), 'sales'), d)",
    ],
)
def test_model_is_valid_unless_it_uses_the_mediator(tmp_path, statements, variable, valid):
    verdicts = audit_last_model(tmp_path, statements.replace("VAR", variable))
    assert verdicts == {True} if valid else True not in verdicts


@pytest.mark.parametrize(
    "statements",
    [
        f"plm({FORMULA}, d, index = 10)",
        f"plm({FORMULA}, d, index = 'store', restrict.matrix = c(0, 1))",
        f"rlm({FORMULA}, d, strata = d$visits)",
        f"coxph({FORMULA}, d, off = visits)",
        f"feols({FORMULA} + vis.., d)",
        f"fit <- feols({FORMULA} | store, d); feols(formula(fit, 'linear'), d)",
        f"svyglm({FORMULA}, d)",
        f"e <- readRDS('e.rds'); s <- svydesign(~1, weights = ~visits, data = e)\n"
        f"svyglm({FORMULA}, e)",
    ],
)
def test_model_with_an_argument_that_is_not_understood_is_unresolved(tmp_path, statements):
    assert ds.read_models(write_script(tmp_path, statements))[-1].unresolved


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("plm(y ~ x, d, index = c('i', 't'), effects = 'twoways')", "y ~ x | i"),
        ("plm(y ~ x, d, index = c('i', 't'), effect = 'two')", "y ~ x | i + t"),
        ("lm(y ~ x + (1 | g), d)", "y ~ x"),
        ("update(lm(y ~ x, d), weight = w)", "y ~ x, weighted by w"),
        ("feols(update(y ~ w | x ~ z, . ~ . + a), d)", "y ~ w + a + x, instrumented by z"),
    ],
)
def test_model_is_read_as_r_fits_it(tmp_path, statements, expected):
    model = ds.read_models(write_script(tmp_path, statements))[-1]
    assert (str(model), model.unresolved) == (expected, ())


@pytest.mark.parametrize("function", ["lm", "feols"])
def test_linear_model_disregards_a_family(tmp_path, function):
    (model,) = ds.read_models(write_script(tmp_path, f"{function}(y ~ x, d, family = 'binomial')"))
    assert model.family == "linear"


@pytest.mark.parametrize(
    ("statements", "is_refitted"),
    [
        ("glm(y ~ x, binomial, d, method = 'glm.fit')", True),
        ("glm(y ~ x, binomial, d, method = 'brglmFit')", False),
        ("lm(y ~ x, d, contrasts = list(x = 'contr.sum'))", False),
        ("felm(y ~ 1 | f | (x ~ z), d, kclass = 'liml')", False),
        ("svyglm(y ~ x, readRDS('design.rds'))", False),
    ],
)
def test_option_that_changes_the_estimator_prevents_an_estimate(tmp_path, statements, is_refitted):
    (model,) = ds.read_models(write_script(tmp_path, statements))
    assert not model.unresolved
    assert (model.refit_obstacle is None) == is_refitted
