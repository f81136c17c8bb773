import pytest

from dagselect.errors import LimitError
from dagselect.specification.readers.stata.reader import read_stata_command


@pytest.mark.parametrize(
    ("varlist", "terms"),
    [
        ("i.(a b) c", "C(a) + C(b) + c"),
        ("a#b", "C(a):C(b)"),
        ("a##c.b", "C(a) + b + C(a):b"),
        ("c.(a b)#i.c", "a:C(c) + b:C(c)"),
        ("c.a##c.a##c.a", "a + I(a**2) + I(a**3)"),
        ("ib3.a ibn.b ib(last).c 2.e", "C(a, ref=3) + C(b) + C(c) + I(e == 2)"),
        ("L2.a L(1/2).b i.L.c L.(e f)", "L2.a + L.b + L2.b + C(L.c) + L.e + L.f"),
    ],
)
def test_factor_notation_expands_to_terms(varlist, terms):
    assert str(read_stata_command(f". reg y {varlist}\n> , r", list)) == f"y ~ {terms}"


def test_expansion_beyond_term_limit_raises():
    with pytest.raises(LimitError):
        read_stata_command("reg y " + "##".join(f"v{index}" for index in range(40)), list)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("* Table 1\nreg y x /* m */ z // robust", "y ~ x + z"),
        ("reg y x /// m\r\n  z", "y ~ x + z"),
        ("reg y x /* m\n*/ z", "y ~ x + z"),
        ("reg y x ///\n  *rate", "y ~ x + tax_rate"),
        ("reg y x c.a\n  #c.b;", "y ~ x + a:b"),
        ("reg y x c.a # c.b", "y ~ x + a:b"),
        ("reg y x c.a ///\n #c.b", "y ~ x + a:b"),
        ('reg y x if z == "a // b"', "y ~ x, if z == 'a // b'"),
    ],
)
def test_comments_are_removed_and_continued_lines_joined(command, expected):
    assert str(read_stata_command(command, lambda: ["y", "x", "tax_rate"])) == expected
