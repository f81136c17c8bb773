"""Parsing and evaluation of model formulas. Code in a formula is never executed."""

lazy from dagselect.formula.expressions import FormulaError
lazy from dagselect.formula.parser import DIALECTS, parse_formula
lazy from dagselect.formula.terms import Formula, Term

__all__ = ["DIALECTS", "Formula", "FormulaError", "Term", "parse_formula"]
