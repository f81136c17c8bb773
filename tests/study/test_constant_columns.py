import numpy as np
import pandas as pd
import pytest

from dagselect.study.conditioning.constant_columns import find_absorbed_columns


def is_in_dummy_span(data, column, factors):
    rows = data.dropna(subset=[column, *factors])
    dummies = pd.get_dummies(rows[factors].astype(str)).to_numpy(float)
    return np.allclose(dummies @ np.linalg.lstsq(dummies, rows[column])[0], rows[column])


@pytest.mark.parametrize("kind", [int, str, "category"])
@pytest.mark.parametrize("factors", [["firm"], ["year"], ["firm", "year"]])
def test_absorbed_columns_match_a_regression_on_dummies(kind, factors):
    rng = np.random.default_rng(0)
    firm, year = np.divmod(rng.permutation(600), 6)
    numbers = dict(
        noise=rng.normal(size=600),
        size=1e9 + firm,
        age=year + np.sin(firm),
        product=1.0 * firm * year,
        nearly=np.where(np.arange(600) == 599, 0.5, firm),
        incomplete=np.where(rng.random(600) < 0.3, np.nan, np.cos(firm)),
    )
    data = pd.DataFrame(dict(firm=firm, year=year)).astype(kind).assign(**numbers)
    expected = {name: is_in_dummy_span(data.assign(size=firm), name, factors) for name in numbers}
    assert find_absorbed_columns(data, list(numbers), factors) == expected


def test_text_columns_are_parsed_as_estimators_parse_them():
    firm, year = np.divmod(np.arange(200), 4)
    data = pd.DataFrame(dict(firm=firm.astype(str), year=year))
    data["sector"] = np.where(year == 1, " ", "") + np.array(list("abc"))[firm % 3]
    data["age"] = (year + firm / 8).astype(str)
    data["shift"] = np.array(list("abc"))[(firm + year) % 3]
    data.loc[0, "sector"], data.loc[1, "age"], data.loc[[2, 7], "firm"] = "", "NA", "."
    is_absorbed = find_absorbed_columns(data, ["sector", "age", "shift"], ["firm", "year"])
    assert is_absorbed == {"sector": True, "age": True, "shift": False}


def test_saturated_grouping_gives_no_result():
    assert find_absorbed_columns({"id": [1, 2, 3], "z": [4, 6, 5]}, ["z"], ["id"]) == {}


def test_all_missing_column_gives_no_result():
    data = {"g": [1, 1, 2, 2], "z": [np.nan] * 4, "when": pd.to_datetime(["2020"] * 4)}
    assert find_absorbed_columns(data, ["z", "when"], ["g"]) == {"when": True}
    assert find_absorbed_columns(data, ["g"], ["z"]) == {}
