import random

import pytest

from dagselect.errors import LimitError
from dagselect.utils.r_syntax import RCall, RSyntaxError, format_r, parse_r, split_operands


def format_tree(node):
    if not isinstance(node, RCall):
        return format_r(node)
    return f"({' '.join([node.name, *(format_tree(value) for _, value in node.arguments)])})"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-a^b:c", "(: (- (^ a b)) c)"),
        ("a^-b^c", "(^ a (- (^ b c)))"),
        ("!a %in% b & c", "(& (! (%in% a b)) c)"),
        ("y ~ a | b ~ c", "(~ (~ y (| a b)) c)"),
        ("a <- b + 1 -> c", "(<- a (<- c (+ b 1)))"),
        ("a |> f(b) |> g(x, y = _)", "(g x (f a b))"),
        ("a$b[[c[1]]]", "([[ ($ a b) ([ c 1))"),
        ("{if (a) b\nelse c}", "({ (if a b c))"),
        ("f(a\n+ b)", "(f (+ a b))"),
        ("0x10L * .5e1 ** 2", "(* 16 (^ 5 2))"),
        ("r'-(a)'b)-'", '"a)\'b"'),
    ],
)
def test_precedence_and_literals_follow_r(text, expected):
    assert list(map(format_tree, parse_r(text))) == [expected]


def test_newline_ends_a_complete_statement_and_lines_are_counted():
    nodes = parse_r("a\n+ b # comment\n'two\nlines'; c")
    assert [node.line for node in nodes] == [1, 2, 3, 4]


@pytest.mark.parametrize("text", ["a b", "f(a", "'a", "a < b < c", "a |> b", "if (a) b\nelse c"])
def test_invalid_code_raises(text):
    with pytest.raises(RSyntaxError, match=r"Line \d"):
        parse_r(text)


def test_recovery_resumes_at_the_next_statement():
    invalid, valid = parse_r("a <- f(b c,\n  d)\ne <- 1", recover=True)
    assert (invalid.symbols, format_r(valid)) == (("a", "f", "b", "c", "d"), "e <- 1")


@pytest.mark.parametrize(
    "text", ["(" * 500, "-" * 500 + "a", "a" + "$b" * 500, "a" + "|>f()" * 500]
)
def test_nesting_is_limited(text):
    with pytest.raises(LimitError):
        parse_r(text)


def test_long_sum_does_not_count_as_nesting():
    (node,) = parse_r(" + ".join(["a"] * 5000))
    assert len(split_operands(node, "+")) == format_r(node).count("a") == 5000


def test_random_tokens_round_trip_or_raise_syntax_errors():
    generator = random.Random(0)
    tokens = [*"ab1()[]{},;+-^~|!$=\n'`\\", "<-", "%in%", "if", "else", "function", "[[", "f("]
    parsed_count = 0
    for _ in range(3000):
        text = " ".join(generator.choices(tokens, k=generator.randint(1, 7)))
        parse_r(text, recover=True)
        try:
            nodes = parse_r(text)
        except RSyntaxError:
            continue
        parsed_count += 1
        for node in nodes:
            assert format_tree(parse_r(format_r(node))[0]) == format_tree(node)
    assert parsed_count > 50
