"""Period numbers, lagged columns, and the recognition of lags."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from dagselect.data.lags import LaggedSource, recognize_lags
from dagselect.data.sources import FrameSource
from dagselect.errors import DataError
from tests.panels import simulate_feedback


def read_lag(data, name="L.x", unit=None):
    return LaggedSource(FrameSource(data), unit, "t").read_frame([name])[name]


@pytest.mark.parametrize(
    "times",
    [
        [1999, 2000, 2002, 2003],
        [1980, 1990, 2010, 2020],
        [2019.75, 2020.0, 2020.5, 2020.75],
        [2019.917, 2020.0, 2020.167, 2020.25],
        [201912, 202001, 202003, 202004],
        [20194, 20201, 20203, 20204],
        [20191231, 20200131, 20200331, 20200430],
        ["2019Q4", "2020Q1", "2020Q3", "2020Q4"],
        ["Q4 2019", "Q1 2020", "Q3 2020", "Q4 2020"],
        ["2019m12", "2020m1", "2020m3", "2020m4"],
        ["2019-12", "2020-01", "2020-03", "2020-04"],
        ["Dec 2019", "Jan 2020", "Mar 2020", "Apr 2020"],
        ["wave 8", "wave 9", "wave 11", "wave 12"],
        ["t-8", "t-9", "t-11", "t-12"],
        pd.to_datetime(["2020-01-31", "2020-02-29", "2020-04-30", "2020-05-31"]),
        pd.to_datetime(["2019-03-31", "2019-06-28", "2019-12-31", "2020-03-31"], utc=True),
        pd.to_datetime(["2020-01-03", "2020-01-06", "2020-01-08", "2020-01-09"]),
        pd.period_range("2020-01-01", periods=5, freq="W").delete(2),
        pd.period_range("2020-01-01", periods=5, freq="Q").delete(2),
        pd.Categorical(["b", "a", "d", "c"], ["b", "a", "unobserved", "d", "c"], ordered=True),
    ],
    ids=lambda times: str(times[0]),
)
def test_lag_is_missing_after_a_gap(times):
    data = pd.DataFrame({"t": times, "x": [1, 2, 3, 4]}).iloc[[2, 0, 3, 1]]
    np.testing.assert_array_equal(read_lag(data).sort_index(), [np.nan, 1, np.nan, 3])


def test_lags_match_a_join_on_unit_and_period():
    data = simulate_feedback().sample(frac=0.7, random_state=0)
    data["label"] = np.where(data.x > 0, "high", "low")
    for name, periods, column in (("L.x", 1, "x"), ("L2.label", 2, "label")):
        expected = data[["id", "t"]].merge(data.assign(t=data.t + periods), how="left")[column]
        assert read_lag(data, name, "id").reset_index(drop=True).equals(expected)
    assert "L.x" not in data


def test_lags_follow_changes_to_the_data():
    data = pd.DataFrame({"t": [1, 2, 3], "x": [1.0, 2.0, 3.0]})
    source = LaggedSource(FrameSource(data), None, "t")
    source.read_frame(["L.x"])
    data.loc[:, "t"] = [3, 2, 1]
    np.testing.assert_array_equal(source.read_frame(["L.x"])["L.x"], [2, 3, np.nan])


def test_duplicate_rows_and_unordered_labels_are_refused():
    with pytest.raises(DataError, match="id is a and t is 2"):
        read_lag({"id": list("aaa"), "t": [1, 2, 2], "x": [1, 2, 3]}, "x", "id")
    with pytest.raises(DataError, match="order of the periods"):
        read_lag({"t": ["spring", "autumn"], "x": [1, 2]})


@pytest.mark.parametrize("decimals", [12, 2, 0, None])
def test_lag_is_recognized_and_other_columns_are_not(decimals):
    data = simulate_feedback()
    for name in ("Y", "lag", "D", "x"):
        data[name] = (
            (data[name] > 0).astype(int) if decimals is None else data[name].round(decimals)
        )
    data["baseline"] = data.sort_values("t").groupby("id").Y.transform("first")
    data["copy"] = data.Y
    candidates = ["lag", "D", "x", "baseline", "copy"]
    assert recognize_lags(data, ["Y"], candidates, "id", ["t"]) == {"lag": ("Y", 1)}
    assert not recognize_lags(data, ["Y"], candidates, "t", ["id"])


@pytest.mark.slow
@pytest.mark.parametrize("order", ["id", "t"])
def test_lag_is_recognized_in_dask_partitions(order):
    data = simulate_feedback().sort_values(order, ignore_index=True)
    frame = dd.from_pandas(data, npartitions=5)
    assert recognize_lags(frame, ["Y"], ["lag", "x"], "id") == {"lag": ("Y", 1)}
