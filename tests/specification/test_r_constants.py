"""R's functions of constants. Each expected value is the output of R 4.5."""

import pytest

import dagselect as ds
from tests.specification.r_audits import audit_package

DEFINITIONS = """
v <- c('age', 'income', 'educ'); w <- c('y1', 'y2'); n <- c(A = 'age', B = 'income', C = 'educ')
l <- list(base = c('age', 'sex'), full = c('age', 'sex', 'income'), none = NULL)
f <- y ~ x + log(z) + a:b; g <- y ~ x + z
s <- 'age + income + educ'; k <- c(3, 1, 2); u <- c('b_2', 'A_1', 'a_10', 'B_1')
t1 <- data.frame(y = c('y1', 'y2', 'y1'), x = c('a', 'b', 'c'), id = 1:3)
t2 <- tibble(name = c('m1', 'm2'), rhs = list(c('a', 'b'), 'c'), on = c(TRUE, FALSE))
"""


def read_model(directory, formula):
    path = directory / "analysis.R"
    path.write_text(f"{DEFINITIONS}lm({formula}, read.csv('d.csv'))")
    (model,) = ds.read_models(path)
    return model


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("paste0('a', 'b', sep = '_')", "ab_"),
        ("str_c('a', NULL, 'b', sep = '+')", "a+b"),
        ("paste(f[2], f[1], f[3])", "y ~ x + log(z) + a:b"),
        ("length(f)", "3"),
        ("all.vars(f[-2])", "x|z|a|b"),
        ("attr(terms(y ~ b:a + a + offset(w) - 1), 'term.labels')", "a|b:a"),
        ("attr(terms(y ~ (a + b + c)^2 - a:b), 'term.labels')", "a|b|c|a:c|b:c"),
        ("names(unlist(l))", "base1|base2|full1|full2|full3"),
        ("c(v, recursive = TRUE)", "age|income|educ"),
        ("unlist(list(list('a', 'b'), list(list('c'))))", "a|b|c"),
        ("n[c('A', 'Z')]", "age|NA"),
        ("names(which(n == 'age'))", "A"),
        ("v[order(-k)]", "age|educ|income"),
        ("match(c('age', 'q'), v)", "1|NA"),
        ("setdiff(y = 'age', x = v)", "income|educ"),
        ("rep(v, times = c(1, 2, 1))", "age|income|income|educ"),
        ("rep(v, each = 2, length.out = 4)", "age|age|income|income"),
        ("seq(1, by = 2, length.out = 3)", "1|3|5"),
        ("seq(0)", "1|0"),
        ("sort(v, decreasing = TRUE)", "income|educ|age"),
        ("sort(c('x10', 'x2', 'x1'))", "x1|x10|x2"),
        ("ifelse(c(TRUE, FALSE, NA), w, 'z')", "y1|z|NA"),
        ("ifelse(TRUE, v, w)", "age"),
        ("replace(v, 1:2, w)", "y1|y2|educ"),
        ("class(f) == 'formula'", "TRUE"),
        ("is.na(as.character(NA))", "TRUE"),
        ("round(1234, -2)", "1200"),
        ("sprintf(c('%s_a', '%s_b'), 'x')", "x_a|x_b"),
        ("formatC(1:3, width = 2, flag = '0')", "01|02|03"),
        ("substring('abcdef', 1:3, 3:5)", "abc|bcd|cde"),
        ("str_sub('abcdef', -3, -2)", "de"),
        (r"strsplit(s, '\\s*\\+\\s*')[[1]]", "age|income|educ"),
        ("strsplit('+a+b+', '+', fixed = TRUE)[[1]]", "|a|b"),
        ("str_split(s, fixed(' + '))[[1]]", "age|income|educ"),
        (r"gsub('\\<age\\>', 'q', s)", "q + income + educ"),
        ("gsub('_z|_zscore', '', 'a_zscore')", "a"),
        ("gsub('(_z|_zscore)', '', 'a_zscore')", "a"),
        ("str_remove('a_zscore', '_z|_zscore')", "ascore"),
        (r"gsub('^(.*)_(\\d+)$', '\\2.\\1', u)", "2.b|1.A|10.a|1.B"),
        ("str_replace_all('a+b', '[[:punct:]]', '_')", "a+b"),
        ("str_detect('1', '[:digit:]')", "TRUE"),
        ("str_detect(v, regex('A', ignore_case = TRUE))", "TRUE|FALSE|FALSE"),
        ("str_subset(v, 'a', negate = TRUE)", "income|educ"),
        ("str_replace_all(s, c('age' = 'a', 'educ' = 'e'))", "a + income + e"),
        ("str_replace('y ~ X', 'X', v)", "y ~ age|y ~ income|y ~ educ"),
        (r"str_extract_all(s, '\\w+')[[1]]", "age|income|educ"),
        ("grepl('N', NA)", "FALSE"),
        ("glue('{{a}} {s}')", "{a} age + income + educ"),
        ("glue(\"y ~ {if (TRUE) {'a'} else {'b'}}\")", "y ~ a"),
        ("combn(v, 2, paste, collapse = ':')", "age:income|age:educ|income:educ"),
        ("apply(combn(v, 2), 2, paste, collapse = '+')", "age+income|age+educ|income+educ"),
        ("set_names(v, toupper) |> names()", "AGE|INCOME|EDUC"),
        ("modifyList(list(a = list(b = 1)), list(a = list(c = 2)))$a$b", "1"),
        ("as.character(quote(log(x)))", "log|x"),
        ("sapply(quote(c(a, b))[-1], deparse)", "a|b"),
        ("with(t1, paste(y, '~', x))", "y1 ~ a|y2 ~ b|y1 ~ c"),
        ("CJ(y = w, x = v)$x", "age|educ|income|age|educ|income"),
        ("expand_grid(y = w, x = v)$x", "age|income|educ|age|income|educ"),
        ("crossing(a = c('b', 'B', 'a'))$a", "a|b|B"),
        ("cbind(k = 3:1, t1)$x", "a|b|c"),
        ("rbind(t1, list('p', 'q', 9))$x", "a|b|c|q"),
        ("t1[-1, c('y', 'x')]$x", "b|c"),
        ("as.data.table(t1)[2]$x", "b"),
        ("as.data.table(t1)[id > 1, x]", "b|c"),
        ("as_tibble(t1)[, 2][[1]]", "a|b|c"),
        ("local({x <- 'b'; t1 %>% filter(x == !!x) %>% pull(y)})", "y2"),
        ("t1 %>% select(a = y, x) %>% pull(a)", "y1|y2|y1"),
        ("t1 %>% arrange(y, desc(id)) %>% pull(x)", "c|a|b"),
        ("t1 %>% mutate(f = paste0('m', row_number())) %>% pull(f)", "m1|m2|m3"),
        ("t1 %>% mutate(z = case_when(id == 1 ~ 'p')) %>% pull(z)", "p|NA|NA"),
        ("t1 %>% anti_join(tibble(y = 'y1'), by = 'y') %>% pull(x)", "b"),
        ("t1 %>% transform(y = x, z = y) %>% pull(z)", "y1|y2|y1"),
        ("expand.grid(y = w) %>% mutate_if(is.factor, as.character) %>% pull()", "y1|y2"),
        ("t1 %>% select(x, y) %>% deframe() %>% names()", "a|b|c"),
        ("colnames(as.matrix(t1[, 1:2]))", "y|x"),
        ("t2 %>% unnest(rhs) %>% pull(rhs)", "a|b|c"),
    ],
)
def test_constant_expression_has_the_value_that_r_computes(tmp_path, expression, expected):
    text = f"paste(c('=', {expression}), collapse = '|')"
    model = read_model(tmp_path, f"call('~', quote(y), as.name({text}))")
    assert model.formula.columns == ("y", f"=|{expected}")


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("as.formula(paste('y ~', v))", "y ~ age"),
        ("as.formula(c('y ~ x', '+ z'))", "y ~ x"),
        ("new_formula(quote(y), reduce(syms(v), ~ expr(!!.x + !!.y)))", "y ~ age + income + educ"),
    ],
)
def test_formula_is_built_as_in_r(tmp_path, formula, expected):
    assert str(read_model(tmp_path, formula)) == expected


@pytest.mark.parametrize(
    "expression",
    [
        "sort(c('b', 'A', 'a', 'B'))[2]",
        "gsub(c('a', 'e'), '', v)",
        r"gsub('[\\w]', '', v)",
        "str_split(s, ' ', n = 2)[[1]]",
        "paste0('x', formatC(3, digits = 1, flag = '0'))",
        "paste0('x', round(0.125, 2))",
        "all.vars(formula(g, rhs = 2))",
        "all.vars(as.formula(paste('y ~ x +', readline())))[-1]",
    ],
)
def test_expression_whose_value_may_differ_in_r_is_unknown(tmp_path, expression):
    assert read_model(tmp_path, f"reformulate({expression}, 'y')").unresolved


@pytest.mark.parametrize(("sequence", "model_count"), [("seq_len(nrow(grid))", 120), ("1:130", 1)])
def test_long_loop_is_expanded_only_over_a_table_of_specifications(tmp_path, sequence, model_count):
    path = tmp_path / "analysis.R"
    path.write_text(
        "grid <- expand_grid(y = paste0('y', 1:12), x = paste0('x', 1:10))\n"
        f"for (i in {sequence}) lm(paste(grid$y[i], '~', grid$x[i]), read.csv('d.csv'))"
    )
    models = ds.read_models(path)
    assert len(models) == model_count
    assert bool(models[-1].unresolved) == (model_count == 1)


@pytest.mark.parametrize(
    "test", [r"grepl('\\<vis|ren', names(d))", "str_detect(names(d), '^vis[:lower:]|ren')"]
)
def test_pattern_of_column_names_matches_the_mediator_as_in_r(tmp_path, test):
    assert True not in audit_package(tmp_path, f"d$size1 <- rowSums(d[, {test}])")
