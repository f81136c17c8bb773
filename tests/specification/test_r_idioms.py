"""Common R steps, each with a harmless variable and with the mediator `visits`."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import dagselect as ds
from dagselect.cli import main
from tests.specification.r_audits import GRAPH, MODEL, audit_package

DESIGN = "s <- svydesign(~store, weights = ~rent, data = d)"


@pytest.mark.parametrize(("variable", "valid"), [("age", True), ("visits", False)])
@pytest.mark.parametrize(
    "statements",
    [
        "d <- subset.data.frame(d, VAR > 0)",
        "d <- merge.data.frame(d, e, by = 'VAR')",
        "d <- fsubset(d, VAR > 0)",
        "d <- modify_if(filter(d, VAR > 0), is.character, as.factor)",
        "x <- 'VAR'; lm(as.formula(str_interp('sales ~ price + income + ${x}')), d)",
        "lm(stri_c('sales ~ price + income + ', noquote(as.vector('VAR'))), d)",
        "llply('VAR', function(x) lm(paste('sales ~ price + income +', x), d))",
        "d <- filter(d, TRUE, VAR > 0)",
        "VAR <- 3; d <- subset(d, VAR == 3)",
        "VAR <- 3; test <- 'VAR == 3'; d <- subset(d, eval(parse(text = test)))",
        "d$z <- ifelse(d$VAR > 0, d$rent, NA); rows <- complete.cases(d); d <- d[which(rows), ]",
        "d$z <- ifelse(d$VAR > 0, d$rent, NA); d <- filter(d, complete.cases(d), !duplicated(d))",
        "d <- d[d$VAR > 0, ]; d <- d[rep(seq_len(nrow(d)), each = 3), ]",
        "d <- slice_head(group_by(d, VAR), n = 2)",
        "d <- slice(group_by(d, VAR), 1:3)",
        "d <- d[e, .(sales, price, income, size1), on = 'VAR', allow.cartesian = TRUE]",
        "setkey(d, VAR); setkey(e, code); d <- d[e]",
        "setkey(d, code); setkey(e, VAR); d <- d[e]",
        "d$size1 <- d$VAR + d$rent; d[[1]] <- NULL; d <- add_row(d, store = 1)",
        "d$size1 <- d$VAR + d$rent; d <- Filter(is.numeric, d[, order(names(d))])",
        "d$Size1 <- d$VAR + d$rent; names(d) <- map_chr(names(d), str_to_lower)",
        "d$Size1 <- d$VAR + d$rent; names(d) <- names(d) %>% tolower() %>% gsub(' ', '_', .)",
        "d$Size1 <- d$VAR + d$rent; d <- d %>% setNames(tolower(names(.)))",
        "d$Size1 <- d$VAR + d$rent; setnames(d, names(d), tolower(names(d)))",
        "d <- aggregate(cbind(sales, price, income, size1) ~ store, d, mean, subset = VAR > 0)",
        "a <- aggregate(d, list(d$VAR), mean); d <- semi_join(d, a, by = c(store = 'Group.1'))",
        "d <- rec(d, VAR, rec = '1=2; 2=1'); d <- filter(d, VAR_r == 1)",
        "k <- 2; x <- case_when(k == 1 ~ 'rent', k == 2 ~ 'VAR', .default = 'lat')\n"
        "lm(paste('sales ~ price + income +', x), d)",
        "a <- aggregate(d$VAR ~ d$store, FUN = mean); names(a) <- c('store', 'z')\n"
        "d <- filter(merge(d, a, by = 'store'), z > 0)",
        "a <- aggregate(list(z = d$rent), d['VAR'], mean); d <- merge(d, a, by = 'VAR')",
        "d <- do.call(rbind, by(d, d$store, function(part) part[part$VAR > 0, ]))",
        "d <- unsplit(lapply(split(d, d$store), \\(x) x[x$VAR > 0, ]), d$store)",
        "a <- as.data.frame(list(d$store, d$VAR + d$rent)); names(a) <- c('k', 'size1')\n"
        "d <- cbind(d, a)",
        "parts <- list(); if (file.exists('a')) parts$a <- e\n"
        "if (file.exists('b')) parts$b <- filter(e, VAR > 0)\n"
        "for (name in names(parts)) lm(sales ~ price + income, parts[[name]])",
        "d$size1 <- lavPredict(cfa('f =~ a*rent + VAR # visits', data = d))[, 1]",
        "d$size1 <- lag.listw(nb2listw(poly2nb(as(d, 'Spatial'))), d$VAR * d$rent)",
        "d <- st_filter(d, filter(e, VAR > 0))",
        "d <- st_intersection(st_as_sf(d, coords = c('VAR', 'lat')), e)",
        "coordinates(d) <- ~VAR + lat; proj4string(d) <- CRS('a'); d <- st_filter(d, e)",
        "d$size1 <- exact_extract(rast('a.tif'), st_buffer(d, d$VAR), 'mean')",
        f"{DESIGN}; svyglm(sales ~ price + income, rake(s, list(~VAR), list(e)))",
        f"{DESIGN}; s <- subset(s, VAR > 0); lm(sales ~ price + income, s$variables)",
        f"{DESIGN}; saveRDS(subset(s, VAR > 0), 's.rds')\n"
        "svyglm(sales ~ price + income, readRDS('s.rds'))",
    ],
)
def test_step_is_valid_unless_it_uses_the_mediator(tmp_path, statements, variable, valid):
    assert audit_package(tmp_path, statements.replace("VAR", variable)) == {valid}


@pytest.mark.parametrize(
    "statements",
    [
        "rows <- complete.cases(d); d <- d[!rows, ]",
        "d <- d[complete.cases(e), ]",
        "d <- d[seq_len(nrow(e)), ]",
        "d <- slice_head(d, n = 100)",
        "d <- filter_out(d, TRUE)",
        "d <- d[e]",
        "d$size1 <- magrittr::extract(d, 'visits')",
        "writeRaster(rasterize(d, r, 'visits'), 'a.tif'); d$size1 <- extract(rast('a.tif'), d)",
        "parts <- list(); if (flag) parts$a <- e; parts$b <- filter(d, visits > 0)\n"
        "if (flag2) parts$c <- e; d <- parts[[1]]",
        "parts <- list(); if (flag) parts$a <- e; parts$b <- filter(d, visits > 0)\n"
        "d <- parts[[1]]",
        "parts <- list(); if (flag) parts$a <- e; parts$b <- filter(d, visits > 0)\n"
        "d <- lapply(parts, as.data.frame)[[1]]",
        "source_url('https://example.org/functions.R')",
    ],
)
def test_similar_step_that_is_not_understood_has_no_verdict(tmp_path, statements):
    assert audit_package(tmp_path, statements) == {None}


@pytest.mark.parametrize(("variable", "valid"), [("age", True), ("visits", False)])
def test_survey_design_is_read_from_a_later_script(tmp_path, variable, valid):
    weighting = f"d <- read.csv('d.csv')\n{DESIGN}\nadults <- subset(s, {variable} > 0)"
    model = "svyglm(sales ~ price + income, design = adults)"
    assert audit_package(tmp_path, model, weighting=weighting) == {valid}


@pytest.mark.parametrize(
    ("scripts", "valid"),
    [
        ({"clean": "d <- subset(d, age > 0)"}, True),
        ({"clean": "d <- subset(d, visits > 0)"}, False),
        ({"clean": "d <- subset(d, age > 0)", "preclean": "d <- subset(d, visits > 0)"}, None),
    ],
)
def test_sourced_file_is_found_after_an_unknown_directory(tmp_path, scripts, valid):
    assert audit_package(tmp_path, "source(paste0(root, 'clean.R'))", **scripts) == {valid}


@pytest.mark.parametrize(
    "statements",
    ["names(d)[3] <- 'size1'", "d <- left_join(d, e, by = 'visits')", "d$income <- d$age"],
)
def test_deferred_graph_check_runs_on_every_route(tmp_path, statements):
    path, graph_path = tmp_path / "analysis.R", tmp_path / "graph.txt"
    path.write_text(f"d <- read.csv('d.csv')\n{statements}\n{MODEL}")
    graph_path.write_text(GRAPH)
    (model,) = models = ds.read_models(path)
    assert model.unresolved == ()
    study = ds.Study(GRAPH)
    for source in (path, tmp_path, models, model, {"named": model}):
        assert study.audit(source).valid is None
    arguments = ["audit", str(graph_path), "--models", str(path), "--json"]
    assert json.loads(CliRunner().invoke(main, arguments).stdout)["valid"] is None
    columns = list(study.dag.nodes)
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(60, len(columns))), columns=columns)
    with pytest.raises(ds.OptionError, match="line 2"):
        ds.Study(GRAPH, data).compare({"script": model})
