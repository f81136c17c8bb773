import numpy as np
import pytest
from scipy import stats

import dagselect as ds
from dagselect.data.dataset import Dataset
from dagselect.examples import attendance
from dagselect.study.missing_data import build_missing_data_warnings
from tests.study.panel_study import create_panel_study, simulate_panel


def get_warnings(data, controls):
    dataset = Dataset.from_data(data, ["x", "y", *controls])
    return " ".join(build_missing_data_warnings(create_panel_study(data), dataset, controls))


def test_warning_reports_the_treatment_mean_of_dropped_rows():
    study = attendance()
    data = study.frame()
    dropped_mean = data.loc[data["hwrte"].isna(), "atndrte"].mean()
    assert f"atndrte averages {dropped_mean:.1f} in them" in study.curve().warnings[0]
    assert study.curve(["ACT", "priGPA"]).warnings == ()


@pytest.mark.slow
def test_false_positive_rate_is_nominal_when_missing_completely_at_random():
    data, rng = simulate_panel(), np.random.default_rng(0)
    samples = (data.assign(z=data["z"].mask(rng.random(len(data)) < 0.1)) for _ in range(200))
    assert sum(bool(get_warnings(sample, ["z"])) for sample in samples) <= 18


def test_bad_control_is_tested_only_if_a_specification_uses_it():
    data = simulate_panel()
    data["x"] = np.tile([0.0, 1.0], len(data) // 2)
    data["c"] = np.arange(len(data))
    data.loc[:99, "z"] = np.nan
    assert "depend on a bad control: c averages 49.5" in get_warnings(data, ["z", "c"])
    assert get_warnings(data, ["z"]) == ""


def test_warning_counts_missing_values_of_a_bad_control():
    data = simulate_panel()
    data.loc[:9, "m"] = np.nan
    assert "for missing values of a bad control: m (10)" in get_warnings(data, ["m"])


def test_categorical_treatment_p_value_matches_pearson_chi_square():
    counts = np.array([[12, 88], [5, 95], [16, 84]])
    data = {
        "arm": np.repeat(list("abc"), 100),
        "y": np.repeat([np.nan, 1.0] * 3, counts.ravel()),
    }
    study = ds.Study("arm -> y", data, treatment="arm", outcome="y")
    (warning,) = build_missing_data_warnings(study, Dataset.from_data(data, ["arm", "y"]))
    reported = float(warning.split("p = ")[1][:5])
    assert reported == pytest.approx(stats.chi2_contingency(counts).pvalue, abs=1e-3)


def test_comparison_has_a_single_missing_data_warning():
    (warning,) = attendance().compare(progress=False).warnings
    assert all(name in warning for name in ("atndrte averages", "termGPA averages", "hwrte (6)"))


def test_mean_of_zero_is_not_shown_as_rounding_error():
    data = simulate_panel()
    data["x"] = (data["x"] > 0.3).astype(float)
    data.loc[data.index[data["x"] == 0][:13], "z"] = np.nan
    assert "x averages 0 in them" in get_warnings(data, ["z"])


def test_rows_missing_the_outcome_are_not_attributed_to_a_bad_control():
    data = simulate_panel()
    data.loc[:9, ["y", "c"]] = np.nan
    assert "for missing values of" not in get_warnings(data, ["c"])
    data.loc[:12, "c"] = np.nan
    assert "for missing values of a bad control: c (3)" in get_warnings(data, ["c"])


def test_warning_does_not_disclose_the_value_of_a_single_dropped_row():
    data = simulate_panel()
    data.loc[data.index[0], ["x", "z"]] = 987.0, np.nan
    warning = get_warnings(data, ["z"])
    assert "varies with x" in warning
    assert "987" not in warning
