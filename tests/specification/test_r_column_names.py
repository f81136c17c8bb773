"""R steps on columns whose names are unknown, with a harmless variable and with `visits`."""

import pickle

import pytest

import dagselect as ds
from tests.specification.r_audits import GRAPH, MODEL, audit_package

SIZES = "keys <- grep('^size', names(d), value = TRUE)"
OTHER_MODEL = "lm(visits ~ age + store + geometry + rent + lat, d)"
"""A model that shows that no variable of the graph has lost its name."""


@pytest.mark.parametrize(("variable", "valid"), [("age", True), ("visits", False)])
@pytest.mark.parametrize(
    "statements",
    [
        f"{SIZES}; for (k in keys) {{ x <- d[, k]; d[[k]] <- d$VAR * x }}",
        f"{SIZES}; for (i in seq_along(keys)) d[, keys[i]] <- d[[keys[i]]] / d$VAR",
        f"{SIZES}; for (k in keys) d[d$VAR > 0, k] <- median(d[, k])",
        f"{SIZES}; for (k in keys) if (is.numeric(d[[k]])) d[[k]] <- d[[k]] * d$VAR",
        f"{SIZES}; for (k in keys) if (max(d[[k]]) > 1) d[[k]] <- d[[k]] * d$VAR",
        f"{SIZES}; for (k in keys) d <- mutate(d, !!sym(k) := !!sym(k) * VAR)",
        f"{SIZES}; setDT(d); for (k in keys) d[VAR > 0, (k) := get(k) + 1]",
        f"{SIZES}; d[keys] <- as.data.frame(lapply(d[keys], FUN = function(x) x * d$VAR))",
        f"{SIZES}; d[, keys] <- d[, keys] %>% mutate_all(~ . * d$VAR)",
        f"{SIZES}; d[keys] <- lapply(keys, function(k) d[[k]] * d$VAR)",
        f"{SIZES}; e$size1 <- e$VAR + e$rent; d[keys] <- e[keys]",
        f"{SIZES}; e <- mutate(e, across(starts_with('size'), ~ .x * VAR)); d[keys] <- e[keys]",
        "d$size <- d$VAR + d$rent; for (k in names(d)) d[[paste0(k, '2')]] <- log(d[[k]])\n"
        "d$size1 <- d$size2",
        "for (k in names(d)) { key <- paste0('ln_', k); d[[key]] <- log(d[[k]]) }\n"
        "lm(sales ~ price + income + ln_VAR, d)",
        "for (i in 3:ncol(d)) d[, paste0(names(d)[i], '_z')] <- scale(d[, i])\n"
        "lm(sales ~ price + income + VAR_z, d)",
        "for (k in names(d)) d <- mutate(d, '{k}_z' := scale(.data[[k]]))\n"
        "lm(sales ~ price + income + VAR_z, d)",
        "for (g in unique(d$VAR)) d <- mutate(d, 'size{g}' := VAR == g)",
        "d <- mutate(d, across(where(is.numeric), list(a = log)))\n"
        "d <- mutate(d, across(ends_with('_a'), list(b = scale)))\n"
        "d <- mutate(d, across(ends_with('_b'), list(c = abs)))\n"
        "lm(sales ~ price + income + VAR_a_b_c, d)",
        "d$size1_b <- d$VAR; d <- mutate(d, across(size1, ~ .x * get(paste0(cur_column(), '_b'))))",
        "d$Size1 <- d$VAR + d$rent; labels <- tolower(names(d)); names(d) <- labels",
        "d$Size1 <- d$VAR + d$rent; names(d)[-1] <- tolower(names(d)[-1])",
        "d$Size1 <- d$VAR + d$rent; d <- set_names(d, ~ tolower(.x))",
        "d$size1.x <- d$VAR + d$rent; names(d) <- gsub('.x', '', names(d), fixed = TRUE)",
        "d$a <- d$VAR + d$rent; names(d) <- ifelse(names(d) == 'a', 'size1', names(d))",
        "d$a <- d$VAR + d$rent; index <- which(names(d) == 'a'); names(d)[index] <- 'size1'",
        "d$size_1 <- d$VAR + d$rent; d <- clean_names(d, case = 'lower_camel')",
        "keys <- grep('^VAR', names(d), value = TRUE); setnames(d, keys, paste0(keys, '_b'))\n"
        "lm(sales ~ price + income + VAR_b, d)",
        "e$size1 <- e$rent; names(e) <- paste0(names(e), '_b')\n"
        "d$size1 <- d$VAR + d$rent; d <- cbind(e, d)",
        "d[, grep('^q', names(d))] <- impute(e); d$size1 <- d$VAR + d$rent",
        f"{SIZES}; sorted <- arrange(d, VAR); d[keys] <- sorted[keys]",
        "e <- arrange(e, VAR); d$size1 <- match(d$store, e$store) + d$rent",
        "e <- arrange(e, VAR); d <- d[d$store %in% head(e$store), ]",
        "d$a_z <- d$VAR; d <- mutate(d, across(where(is.numeric), list(z = scale)))\n"
        "d$size1 <- d$a_z + d$rent",
        "f <- function(x, s) mutate(x, '{{ s }}_z' := {{ s }} + rent); d <- f(d, VAR)\n"
        "d$size1 <- d$VAR_z",
        "f <- function(x, k) mutate(x, {{ k }} := VAR + rent); g <- function(x, j) f(x, {{ j }})\n"
        "d <- g(d, size1)",
        "d$a <- d$VAR + d$rent; names(d) <- recode(names(d), a = 'size1')",
        "d$a <- d$VAR + d$rent; names(d) <- str_replace_all(names(d), c('^a$' = 'b', b = 'size1'))",
        "d$w_size1 <- d$VAR + d$rent; d <- rename_at(d, vars(matches('^w_')), substring, 3)",
        "d$size1_2 <- d$VAR + d$rent\n"
        "for (k in str_subset(names(d), '_2')) names(d)[names(d) == k] <- sub('_2', '', k)",
        "d$a <- d$VAR; d$a_n <- d$rent; names(d) <- sub('_n$', '', names(d)); d$size1 <- d$a",
        "d$size1 <- names(e)[d$VAR + d$rent]",
    ],
)
def test_step_is_valid_unless_it_uses_the_mediator(tmp_path, statements, variable, valid):
    assert audit_package(tmp_path, statements.replace("VAR", variable)) == {valid}


@pytest.mark.parametrize(
    "statements",
    [
        "d$size1 <- rowMeans(d[, grep('VAR', names(d), ignore.case = TRUE)])",
        "d$size1 <- rowMeans(d[, names(d)[startsWith(names(d), 'VAR')]])",
        "d$size1 <- rowMeans(d[, match(c('VAR', 'rent'), names(d))])",
        "d$size1 <- rowMeans(select(d, matches('^VAR_?[0-9]*[a-z]*$')))",
        "d$size1 <- 0; for (k in grep('^VAR', names(d))) d$size1 <- d$size1 + d[[k]]",
        "d <- mutate(d, across(starts_with('VAR'), log, .names = '{.col}_r'))\n"
        "d$size1 <- rowMeans(select(d, ends_with('_r')))",
        "d <- mutate(d, across(matches('^VAR'), log, .names = \"{sub('^VAR', 'size1', .col)}\"))",
        "d <- select(d, sales, price, income, size1 = starts_with('VAR'))",
        "d <- rename_with(d, ~ paste0('size', seq_along(.x)), starts_with('VAR'))",
        f"d$z <- d$VAR + d$rent; names(d)[ncol(d)] <- 'size1'; {OTHER_MODEL}; {MODEL}",
        f"d$z <- d$VAR + d$rent; names(d)[1] <- 'key'; d <- merge(d, e, by = 'key')\n"
        f"{OTHER_MODEL}; {MODEL}",
    ],
)
def test_bound_that_may_include_the_mediator_is_not_valid(tmp_path, statements):
    assert audit_package(tmp_path, statements.replace("VAR", "age")) == {True}
    assert True not in audit_package(tmp_path, statements.replace("VAR", "visits"))


@pytest.mark.parametrize(
    "statements",
    [
        "for (i in 2:9) d[, i] <- (d[, i] - mean(d[, i])) / sd(d[, i])",
        "for (k in names(d)) { x <- d[[k]]; x[x == -9] <- NA; d[[k]] <- x }",
        "for (k in names(d)) if (is.numeric(d[[k]])) set(d, which(is.nan(d[[k]])), k, NA)",
        "for (k in names(d)) if (length(unique(d[[k]])) < 5) d[[k]] <- factor(d[[k]])",
        "copy <- d; d[12:ncol(copy)] <- apply(copy[12:ncol(copy)], 2, as.numeric)",
        "d[, 2:9] <- 8 - d[, 2:9]",
        "d[setdiff(names(e), names(d))] <- NA",
        "header <- names(d); d <- read.csv('d.csv', skip = 2, header = FALSE); names(d) <- header",
        f"d$sales <- log(d$sales); names(d)[9] <- 'size1'; {OTHER_MODEL}; {MODEL}",
    ],
)
def test_step_that_keeps_the_variables_is_valid_with_no_estimate(tmp_path, statements):
    assert audit_package(tmp_path, statements) == {True}
    assert ds.read_models(tmp_path)[-1].data.refit_obstacles


@pytest.mark.parametrize(
    "statements",
    [
        "total <- 0; for (k in names(d)) { total <- total + d[[k]]; d[[k]] <- total }",
        "for (i in 2:ncol(d)) d[, i] <- d[, i] - d[, i - 1]",
        "for (j in names(d)) for (k in names(d)) d[[j]] <- d[[j]] * d[[k]]",
        "for (i in 1:ncol(d)) d[, i] <- e[, i]",
        "x <- d[, 3]; d <- d[, -1]; d[, 3] <- x * 2",
        "moved <- relocate(d, visits); d[, 2:9] <- scale(moved[, 2:9])",
        "d[, 2:9] <- d[, 2:9] / rowSums(d[, 2:9])",
        "log <- function(x) x / rowSums(x); d[, 2:9] <- log(d[, 2:9])",
        "for (k in names(d)) d[[k]][d[[k]] > 90] <- NA",
        "for (j in 1:ncol(d)) for (i in 1:nrow(d)) if (d[i, j] > 90) d[i, j] <- NA",
        "for (k in grep('^vis', names(d))) d <- d[d[[k]] > 0, ]",
        "for (k in grep('^ren', names(d))) lm(d[[k]] ~ price + income, d)",
        "for (k in names(d)) lm(sales ~ price + income, d, weights = d[[k]])",
        "d[setdiff(names(d), names(e))] <- 0",
        "k <- grep('^size|^vis', names(d)); d[k] <- d[k] - mean(as.matrix(d[k]))",
        "upper <- rename_all(d, toupper); d$size1 <- upper$VISITS + d$rent",
        "d <- mutate(d, across(starts_with('sal'), lead, .names = 'next_{.col}'))\n"
        "d$size1 <- smooth(d$next_sales)",
        "d <- mutate(d, across(starts_with('size'), ~ ifelse(cur_column() == 'a', .x, visits)))",
        "d$size1 <- rowMeans(d[, !grepl('^q', names(d))])",
        "d$size1 <- rowMeans(select(d, matches('^q[a-z]*[0-9]*|^v.*s.*$')))",
        "d$size1 <- names(d)[max.col(d)]",
        "names(d) <- sub('its$', '', names(d)); d$size1 <- d$vis + d$rent",
        f"names(d) <- rev(names(d)); {OTHER_MODEL}; {MODEL}",
        f"d$z <- ifelse(d$a > 9, NA, d$a); names(d)[3] <- 'sales'; {OTHER_MODEL}; {MODEL}",
        f"d$z <- log(d$sales); names(d)[9] <- 'size1'; {OTHER_MODEL}; {MODEL}",
    ],
)
def test_step_that_may_mix_columns_or_select_rows_is_not_valid(tmp_path, statements):
    assert True not in audit_package(tmp_path, statements)


def test_lag_of_matching_columns_is_judged_like_a_lag_by_name(tmp_path):
    model = "lm(sales ~ price + income + sales_lag, d)"
    for step in ("mutate(d, sales_lag = lag(sales))", "mutate_if(d, is.numeric, list(lag = lag))"):
        assert audit_package(tmp_path, f"d <- {step}; {model}") == {None}
        assert not ds.read_models(tmp_path)[-1].unresolved


def test_model_with_a_keyed_source_can_be_pickled(tmp_path):
    audit_package(tmp_path, "for (k in grep('^q', names(d))) d$size1 <- d$size1 + d[[k]]")
    (model,) = ds.read_models(tmp_path)
    assert ds.Study(GRAPH).audit(pickle.loads(pickle.dumps(model))).valid is True


def test_repeated_renaming_by_position_keeps_its_patterns_short(tmp_path):
    steps = (f"d$t{index} <- d$rent; names(d)[ncol(d)] <- 'z{index}'" for index in range(16))
    audit_package(tmp_path, "\n".join(steps))
    (model,) = ds.read_models(tmp_path)
    assert max(map(len, model.generated["z15"].sources)) < 500
