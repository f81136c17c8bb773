import pytest

from dagselect.errors import LimitError
from dagselect.formula import FormulaError, parse_formula


def format_terms(terms):
    return [str(term) for term in terms]


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("y ~ I(z + x^2)", ["I(z + (x**2))"]),
        ("y ~ as.factor(k) + factor(g) + i(h, ref=2)", ["C(k)", "C(g)", "C(h, ref=2)"]),
        ("y ~ log(Sepal.Length) + log(x.1)", ["log(Sepal.Length)", "log(x.1)"]),
        ("y ~ class + log(lambda) + log(`a|b~c`)", ["class", "log(lambda)", "log(a|b~c)"]),
        ("y ~ x +  # the treatment\n  größe", ["x", "größe"]),
        ("y ~ poly(x, 2, raw=TRUE) + {x*z}", ["poly(x, degree=2, raw=True)", "I(x * z)"]),
        ("y ~ . - z", ["x", "my var"]),
    ],
)
def test_r_and_python_syntax_parse_to_canonical_terms(text, terms):
    assert format_terms(parse_formula(text, ["y", "x", "z", "my var"]).terms) == terms


def test_fixed_effects_round_trip_through_text():
    formula = parse_formula("y ~ x | firm + state^year")
    assert [term.columns for term in formula.fixed_effects] == [("firm",), ("state", "year")]
    assert parse_formula(str(formula)) == formula


@pytest.mark.parametrize(
    "text",
    [
        "y ~ w | d ~ z",
        "y ~ w | firm | d ~ z",
        "y ~ w | 0 | (d ~ z)",
        "y ~ 1 + w + [d ~ z]",
        "y ~ w + d | w + z",
    ],
)
def test_instruments_are_parsed_in_every_dialect(text):
    formula = parse_formula(text)
    assert (format_terms(formula.terms), format_terms(formula.instruments)) == (["w", "d"], ["z"])


@pytest.mark.parametrize(
    "term",
    [
        "open('PATH', 'w')",
        "I(open('PATH', 'w'))",
        "{open('PATH', 'w')}",
        "np.save('PATH', x)",
        "x.to_csv('PATH')",
        "C(x, open('PATH', 'w'))",
        "C(x, Treatment(open('PATH', 'w')))",
        "bs(x, df=open('PATH', 'w'))",
        "I(x.__class__)",
        "I([x for x in z])",
        "np.log(x, out=z)",
    ],
)
def test_code_is_rejected_without_execution(term, tmp_path):
    with pytest.raises(FormulaError):
        parse_formula("y ~ " + term.replace("PATH", str(tmp_path / "output")))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "text",
    ["y ~", "y ~ x +", "y ~ (x", "y ~ x z", "y + w ~ x", "y - 1 ~ x", "y ~ x + (1|g)", "y ~ x ~ z",
     "y ~ x + a#b", "y ~ x + 2", "y ~ .", "y ~ x | f | g", "y ~ x + log()", "y ~ `x", "y ~ x |",
     "y ~ poly(x, 0)", "poly(y, 2) ~ x", "1 ~ x"],
)  # fmt: skip
def test_malformed_formula_is_rejected(text):
    with pytest.raises(FormulaError):
        parse_formula(text)


def test_term_and_basis_limits_are_enforced():
    columns = [f"x{index}" for index in range(40)]
    for right_side in ("*".join(columns), f"({'+'.join(columns)})**9", "poly(x, 1000000)"):
        with pytest.raises(LimitError):
            parse_formula(f"y ~ {right_side}")
    assert (
        len(parse_formula("y ~ " + " + ".join(f"x{index}" for index in range(1200))).terms) == 1200
    )
