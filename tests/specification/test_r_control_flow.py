"""R's branches, loops and lists, each with a harmless variable and with the mediator `visits`."""

import re

import numpy as np
import pandas as pd
import pytest

import dagselect as ds
from tests.specification.r_audits import GRAPH, audit_package

FORMULA = "sales ~ price + income + size1"
PARTS = "parts <- split(d, d$store)"
NESTED = "n <- nest(d, data = -store)"
COLUMNS = "sales = s$sales, price = s$price, income = s$income, size1 = s$size1"
EITHER_NAME = "v <- if ('lat' %in% names(d)) 'lat' else 'VAR'"

BRANCHES = [
    """load <- function() { for (i in 1:3) { r <- try(read.csv('f.csv'))
       if (!inherits(r, 'try-error')) return(r) }; stop('failed') }
       d <- filter(load(), VAR > 0)""",
    """fail <- function() { cat('absent'); quit(status = 1) }
       d <- if (file.exists('f.csv')) filter(d, VAR > 0) else fail()""",
    "d <- if (interactive()) filter(d, VAR > 0) else rlang::abort('absent')",
    "f <- function(x) { if (nrow(x) < 5) return(NA); x[x$VAR > 0, ] }; d <- f(d)",
    "x <- if (interactive()) e else NA; if (!is.data.frame(x)) d <- d[d$VAR > 0, ]",
    """f <- function(x) { if (nrow(x) < 5) return(list(ok = FALSE))
       list(ok = TRUE, data = x[x$VAR > 0, ]) }; d <- f(d)$data""",
    """x <- if (interactive()) list(a = e, k = 1) else list(b = e)
       if (is.null(x$a)) d <- d[d$VAR > 0, ]""",
    "d <- if (interactive()) first_wave else second_wave; lm(FORMULA, d, subset = VAR > 0)",
    "d <- if (interactive()) api::get('a') else api::get_all('b'); d <- d[d$VAR > 0, ]",
    "fit <- if (interactive()) lm else glm; fit(FORMULA, data = d[d$VAR > 0, ]) # lm()",
    "for (k in 1:2) { s <- if (getOption('trim')) d[d$VAR > 0, ] else d; lm(FORMULA, s) }",
    "d <- if (interactive()) d else group_by(d, VAR); d <- mutate(d, size1 = mean(age))",
    """s <- if (interactive()) svydesign(~1, weights = ~age, data = d) else
       svydesign(~1, weights = ~VAR, data = d); svyglm(sales ~ price + income, s)""",
    "tryCatch({ d <- d[d$VAR > 0, ]; glm(FORMULA, data = d) }, error = \\(e) lm(FORMULA, d))",
    "tryCatch({ f <- sales ~ price + income + VAR; glm(f, data = d) }, error = \\(e) lm(f, d))",
    """f <- function(x, type = c('all', 'subset')) { type <- match.arg(type)
       if (type == 'subset') x[x$VAR > 0, ] else x }; d <- f(d, 'sub')""",
    "if (interactive()) d$z <- 1; z <- d$VAR; d <- mutate(d, size1 = log(z))",
    "run <- function(f, x) f(x); d <- run(\\(x) run(\\(y) y[y$VAR > 0, ], x), d)",
    """m <- NULL; if (nrow(d) > 5) m <- lm(geometry ~ VAR, d)
       d$size1 <- predict(m); lm(FORMULA, d)""",
]
COLUMN_NAMES = [
    f"{EITHER_NAME}; d <- d[d[[v]] > 0, ]",
    f"{EITHER_NAME}; try(if (v != 'lat') stop('caught')); d <- d[d[[v]] > 0, ]",
    f"{EITHER_NAME}; d <- filter(d, !!sym(v) > 0)",
    f"{EITHER_NAME}; d <- rename(d, z = all_of(v)) |> filter(z > 0)",
    f"{EITHER_NAME}; setDT(d); d <- d[get(v) > 0]",
    """v <- NULL; for (k in c('lat', 'VAR')) if (k %in% names(d)) { v <- k; break }
       if (is.null(v)) stop('absent'); d <- filter(d, .data[[v]] > 0)""",
    "v <- intersect(c('lat', 'VAR'), names(d))[1]; d <- d[d[[v]] > 0, ]",
    "v <- intersect(c('lat', 'age'), names(d))[1]; if (is.na(v)) v <- 'VAR'; d <- d[d[[v]] > 0, ]",
    """v <- intersect(c('lat', 'age'), names(d))[1]; x <- d[[v]]
       if (is.null(x)) d <- d[d$VAR > 0, ]""",
    """find <- function(x, options) { found <- options[options %in% names(x)]; found[[1]] }
       d <- d[d[[find(d, c('lat', 'VAR'))]] > 0, ]""",
    "for (i in 1:nrow(d)) { v <- if (d$VAR[i] > 0) 'a' else 'b'; d$size1[i] <- v }",
]
LISTS = [
    """x <- NULL; for (i in 1:nrow(d)) for (j in seq_len(d$VAR[i])) x <- rbind(x, d[i, ])
       d <- x""",
    "x <- list(a = list(b = d[d$VAR > 0, ])); d <- x[[c('a', 'b')]]",
    """x <- list(); for (g in unique(d$VAR)) x[[g]]$data <- d[d$VAR == g, ]
       for (g in names(x)) lm(FORMULA, x[[g]]$data)""",
    """x <- list(); for (g in unique(d$store)) {
       if (!is.null(x[[g]])) d <- d[d$VAR > 0, ]; x[[g]] <- e }""",
    "d <- bind_rows(replicate(10, d[d$VAR > 0, ], simplify = FALSE))",
    "d <- reduce(list.files(), \\(x, f) rbind(x, filter(read.csv(f), VAR > 0)), .init = d)",
    "f <- \\(x, by) if (by) lapply(split(x, x$VAR), f, FALSE) else lm(FORMULA, x); f(d, TRUE)",
    "plyr::llply(split(d, d$VAR), .fun = \\(s) lm(FORMULA, s), .parallel = TRUE)",
    """m <- lapply(split(d, d$VAR), \\(s) matchit(price ~ income, data = s))
       lapply(m, \\(x) lm(FORMULA, match.data(x)))""",
    f"{PARTS}; parts[sapply(parts, \\(s) mean(s$VAR) > 0)] <- NULL; d <- bind_rows(parts)",
    f"""{PARTS}; for (i in seq_along(parts)) if (mean(parts[[i]]$VAR) > 0) parts[[i]] <- NULL
        d <- bind_rows(parts)""",
    f"{PARTS}; d <- bind_rows(map_if(parts, ~ mean(.x$VAR) > 0, ~ mutate(.x, size1 = 0)))",
    """for (i in seq_len(nrow(d))) { r <- try(stopifnot(d$VAR[i] > 0))
       if (inherits(r, 'try-error')) d$size1[i] <- 0 }""",
    """d <- foreach(g = unique(d$store), .combine = rbind, .errorhandling = 'remove') %do% {
       s <- d[d$store == g, ]; if (mean(s$VAR) < 0) stop('omitted'); s }""",
    "x <- list(); for (i in 1:nrow(d)) { k <- d$VAR[i]; x[[k]] <- d[i, ] }; d <- bind_rows(x)",
    "d <- bind_rows(split(d, d$store)[tapply(d$VAR, d$store, mean) > 0])",
    """d$z <- d$age; state <- new.env(); state$x <- 0
       for (i in 1:nrow(d)) { d$z[i] <- state$x; state$x <- d$VAR[i] }; d$size1 <- d$z * d$age""",
    """parts <- split(d, d$VAR); Map(write.csv, parts, paste0('part_', names(parts), '.csv'))
       d <- read.csv('part_a.csv')""",
    "x <- list(a = d, b = d[d$VAR > 0, ]); d <- x[[Sys.getenv('SAMPLE')]]",
    f"{PARTS}; d <- map_dfr(parts, \\(s) if (mean(s$VAR) > 0) list({COLUMNS}))",
    f"d <- do.call(rbind, lapply(split(d, d$VAR), \\(s) list({COLUMNS})))",
    f"""{PARTS}; x <- lapply(parts, \\(s) list(m = mean(s$VAR), data = s))
        d <- bind_rows(map(Filter(\\(r) r$m > 0, x), 'data'))""",
    f"""{PARTS}; x <- lapply(parts, \\(s) list(a = mean(s$VAR), b = mean(s$visits)))
        d$size1 <- sapply(x, \\(r) r$a)[d$store]""",
    f"""{PARTS}; f <- function(s) {{ if (mean(s$VAR) > 0) return(s); stop('omitted') }}
        d <- bind_rows(lapply(parts, \\(s) tryCatch(f(s), error = \\(e) NULL)))""",
    "d <- bind_rows(lapply(1:3, \\(k) { s <- d[d$store == k, ]; if (mean(s$VAR) > 0) s }))",
    """keys <- unique(d$store[d$VAR > 0]); x <- setNames(vector('list', length(keys)), keys)
       for (g in names(x)) x[[g]] <- d[d$store == g, ]; d <- bind_rows(x)""",
    """x <- list(); for (g in unique(d$store)) { x[[g]] <- list()
       x[[g]]$data <- d[d$store == g & d$VAR > 0, ]; lm(FORMULA, x[[g]]$data) }""",
    """x <- list(); for (g in unique(d$store)) { x[[g]] <- d[d$VAR > 0, ]
       if (interactive()) next; x[[g]] <- d }; d <- x[[1]]""",
    f"{PARTS}; map2(parts, c('lat', 'VAR'), ~ lm(paste('sales ~ price + income +', .y), .x))",
    f"{PARTS}; d <- bind_rows(!!!map(parts, filter, VAR > 0))",
    "lapply(group_map(group_by(d, store), ~ filter(.x, VAR > 0)), \\(s) lm(FORMULA, s))",
    "clusterApply(cluster, split(d, d$VAR), \\(s) lm(FORMULA, s))",
    "d <- map_at(list(a = d, b = e), 'a', ~ filter(.x, VAR > 0))$a",
    "d <- Reduce(\\(x, f) f(x), list(\\(x) x[x$VAR > 0, ], as.data.frame), d)",
    "d$size1 <- foreach(i = 1:nrow(d), .combine = c) %do% { d$VAR[i] + 1 }",
    "d$size1 <- unlist(by(d, d$store, \\(s) s$VAR - mean(s$VAR)))",
]
LIST_COLUMNS = [
    "d <- select(d, -size1) |> nest(.by = VAR) |> mutate(size1 = row_number()) |> unnest(data)",
    """n <- nest(d, data = -VAR); d <- unnest(data = mutate(n,
       data = map_if(data, VAR > 0, ~ mutate(.x, size1 = 0))), cols = data)""",
    f"{NESTED}; mutate(n, s = map(data, ~ filter(.x, VAR > 0)), m = map(s, ~ lm(FORMULA, .x)))",
    "n <- nest(d, rows = -VAR); for (i in 1:nrow(n)) lm(FORMULA, n$rows[[i]])",
    "n <- nest(d, data = -VAR); pmap(n, \\(data, ...) lm(FORMULA, data))",
    f"{NESTED}; d <- n |> filter(map_lgl(data, ~ any(.x$VAR > 0))) |> unnest(data)",
    f"{NESTED}; d <- n |> mutate(data = map(data, ~ filter(.x, VAR > 0))) |> unnest(data)",
    f"{NESTED}; d <- n |> mutate(size1 = map_dbl(data, ~ sd(.x$VAR))) |> unnest(data)",
    f"{NESTED}; d <- n |> inner_join(filter(e, VAR > 0), by = 'store') |> unnest(data)",
    f"""{NESTED}; n <- n |> mutate(m = map_dbl(data, ~ max(.x$VAR))) |> arrange(m)
        d <- bind_rows(head(n$data, 5))""",
    f"""{NESTED}; n <- mutate(n, m = map(data, ~ glm(geometry ~ VAR, data = .x)))
        d <- mutate(n, data = map2(data, m, ~ mutate(.x, size1 = resid(.y))))
        lm(FORMULA, unnest(d, data))""",
    "d <- tibble(f = list.files()) |> mutate(x = map(f, read_csv)) |> unnest(x) |> filter(VAR > 0)",
]


@pytest.mark.parametrize(("variable", "valid"), [("age", True), ("visits", False)])
@pytest.mark.parametrize("statements", [*BRANCHES, *COLUMN_NAMES, *LISTS, *LIST_COLUMNS])
def test_control_flow_is_valid_unless_it_uses_the_mediator(tmp_path, statements, variable, valid):
    code = statements.replace("VAR", variable).replace("FORMULA", FORMULA)
    assert audit_package(tmp_path, code) == {valid}


@pytest.mark.parametrize(
    "statements",
    [
        f"{PARTS}; d <- bind_rows(parts[score_groups(d)])",
        """kept <- score_groups(d); x <- NULL
           for (k in 1:3) if (kept[k]) x <- rbind(x, d[d$store == k, ]); d <- x""",
        f"""{PARTS}; s <- parts[[1]]
            d <- bind_rows(lapply(parts, \\(x) if (score_groups(x)) x))""",
        "f <- function(x) if (nrow(x) < 5) x else f(x[x$age > 0, ]); d <- f(d)",
    ],
)
def test_unknown_selection_of_groups_has_no_verdict(tmp_path, statements):
    assert audit_package(tmp_path, statements) == {None}


def test_different_tests_of_one_unknown_value_are_independent(tmp_path):
    path = tmp_path / "analysis.R"
    path.write_text("""d <- read.csv('d.csv'); u <- classify(d)
        a <- if (u == 'a') 'age' else 'lat'; b <- if (u == 'b') 'visits' else 'rent'
        lm(reformulate(c(a, b), 'sales'), d)""")
    assert "sales ~ lat + visits" in map(str, ds.read_models(path))


@pytest.mark.parametrize(
    "statements",
    [
        "v <- if (interactive()) 'age' else 'lat'; d <- d[d[[v]] > 0, ]",
        "d <- if (interactive()) d else group_by(d, store); d <- mutate(d, size1 = mean(age))",
        f"{NESTED}; d <- unnest(n, data)",
    ],
)
def test_merged_branches_give_no_estimate(tmp_path, statements):
    path = tmp_path / "analysis.R"
    path.write_text(f"d <- read.csv('d.csv'); {statements}; lm({FORMULA}, d)")
    columns = list(dict.fromkeys(re.findall(r"\w+", re.sub(r"\[\w+\]", "", GRAPH))))
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(50, len(columns))), columns=columns)
    (result,) = ds.Study(GRAPH, data).audit(path)
    assert (result.valid, result.before) == (True, None)
