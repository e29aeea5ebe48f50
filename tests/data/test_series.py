"""Series as people save them: their times, their order, their holes and the dates of their forecasts."""

import csv

import numpy as np
import pandas as pd
import pytest
from files import as_csv, examples_of, notes_of, saved

import permlab
from permlab import SettingError

VALUES = [round(100 + step + 9 * np.sin(step), 2) for step in range(60)]
FORECAST = {"label": "value", "window": 4}
MONTHS = pd.date_range("1966-03-01", periods=60, freq="MS")


def windows(values, size=4):
    return [(tuple(values[end - size : end]), values[end]) for end in range(size, len(values))]


def series_file(folder, name="file", values=VALUES, **columns):
    """With the newest line first."""
    return saved(folder, pd.DataFrame(columns | {"value": values})[::-1].to_csv(index=False), name)


@pytest.mark.parametrize(
    ("times", "settings"),
    [
        ([f"{each.month}/1/{each:%y}" for each in MONTHS], {"dates": "month_first"}),
        (MONTHS.strftime("%b-%y"), {}),
        (MONTHS.strftime("%d%m%y"), {"time_format": "%d%m%y"}),
        (MONTHS.strftime("%Y.%m"), {}),
        (pd.date_range("2020-06-01", periods=60, freq="7D").strftime("%G%V"), {}),
        (pd.period_range("2020-06-01", periods=60, freq="W"), {}),
        (MONTHS.strftime("%Y年%m月"), {}),
        (pd.date_range("2018-06-04", periods=60, freq="7D").strftime("%Y-W%W"), {"time_format": "%Y-W%W"}),
        (pd.date_range("2020-06-01", periods=60, freq="7D").strftime("%G-W%V"), {"time_format": "%Y-W%V"}),
        (pd.date_range("2023-12-31 05:00", periods=60, freq="h").strftime("%Y%m%d%H"), {}),
        ([f"{15 * step} s" for step in range(60)], {}),
        ([f"{step // 2}h {step % 2 * 30}min" for step in range(60)], {}),
    ],
)
def test_a_series_is_sorted_by_its_time(tmp_path, times, settings):
    assert examples_of(series_file(tmp_path, when=times), time="when", **FORECAST, **settings) == windows(VALUES)


HOURS = pd.date_range("2023-12-30 05:00", periods=60, freq="h")
IN_PARTS = [
    {"Year": MONTHS.year, "Month": MONTHS.month},
    {"month": MONTHS.month_name(), "year": MONTHS.year},
    {"Year": 1990 + np.arange(60) // 4, "Quarter": [f"Q{1 + step % 4}" for step in range(60)]},
    {"year": HOURS.year, "month": HOURS.month, "day": HOURS.day, "hour": HOURS.hour},
    {"date": HOURS.strftime("%d.%m.%Y"), "clock": HOURS.strftime("%H:%M")},
    {"date": HOURS.strftime("%Y-%m-%d"), "hour": 100 * HOURS.hour + 30},
    {"lap": np.arange(60) // 7, "leg": np.arange(60) % 7},
]


@pytest.mark.parametrize("columns", IN_PARTS)
def test_a_time_in_several_columns(tmp_path, columns):
    assert examples_of(series_file(tmp_path, **columns), time=list(columns), **FORECAST) == windows(VALUES)


@pytest.mark.parametrize("columns", IN_PARTS[:4])
def test_calendar_columns_need_no_setting(tmp_path, columns):
    assert examples_of(series_file(tmp_path, **columns), **FORECAST) == windows(VALUES)


@pytest.mark.parametrize(
    "columns",
    [
        {"day": range(60)},
        {"n": range(0, 180, 3)},
        {"saved": MONTHS},
        {"month": MONTHS.month},
        *({"saved": MONTHS.strftime(form)} for form in ("%d-%b-%Y", "%b %d, %Y", "%b-%y", "%m/%Y", "%Y年%m月")),
    ],
)
def test_lines_that_go_back_in_time_are_refused(tmp_path, columns):
    path = series_file(tmp_path, **columns)
    with pytest.raises(SettingError, match=rf"Set task\.time={min(columns)} .* task\.time=false"):
        examples_of(path, input="value", **FORECAST)
    assert examples_of(path, input="value", time=False, **FORECAST) == windows(VALUES[::-1])


def test_times_in_several_columns_that_need_help(tmp_path):
    path = series_file(tmp_path, Monat=MONTHS.month, Jahr=MONTHS.year, Period=MONTHS.strftime("M%m"))
    with pytest.raises(SettingError, match=r"'Jahr' seems to hold years\. Put it first"):
        examples_of(path, time=["Monat", "Jahr"], input="value", **FORECAST)
    by_pattern = {"time": ["Jahr", "Period"], "time_format": "%Y M%m", "input": "value"}
    assert examples_of(path, **by_pattern, **FORECAST) == windows(VALUES)


def test_times_of_day_that_pass_midnight_are_refused(tmp_path):
    clock = pd.date_range("2024-01-01 22:00", periods=60, freq="5min").strftime("%H:%M")
    with pytest.raises(SettingError, match="line 26: the times of day seem to pass midnight"):
        examples_of(saved(tmp_path, as_csv([["t", "value"], *zip(clock, VALUES, strict=True)])), time="t", **FORECAST)


def test_remarks_beside_and_under_a_table_are_left_out(tmp_path):
    table = series_file(tmp_path, when=MONTHS, status="checked").read_text()
    path = saved(tmp_path, table + "\nSource: the office\nAll figures in tonnes,,\n")
    assert examples_of(path, time="when", **FORECAST) == windows(VALUES)
    with pytest.raises(SettingError, match="line 62: it has 1 field,"):
        examples_of(saved(tmp_path, table + "1966-0"), time="when", **FORECAST)


@pytest.mark.parametrize("as_index", [pd.DatetimeIndex, lambda dates: dates.date, lambda dates: dates.astype(str)])
def test_an_index_of_dates_orders_a_series(as_index):
    series = pd.Series(np.arange(240.0) + np.tile([0, 9, 3], 80), as_index(pd.date_range("2020-01-01", periods=240)))
    answer = permlab.order_matters(series[::-1], window=6, progress=False)
    assert answer.predict(series[::-1]).to_numpy() == pytest.approx([240], abs=1)


def test_a_century_in_doubt_is_refused(tmp_path):
    years = pd.date_range("1900-01-13", periods=60, freq=pd.DateOffset(months=19))
    with pytest.raises(SettingError, match="century in doubt"):
        examples_of(series_file(tmp_path, when=years.strftime("%d/%m/%y")), time="when", dates="day_first", **FORECAST)


def test_series_are_named_by_several_columns(tmp_path):
    keys = [(store, item) for store in ("north", "south") for item in ("jam", "tea")]
    lines = [[day, *key, 100 * number + day + 0.5] for day in range(6) for number, key in enumerate(keys)]
    path = saved(tmp_path, as_csv([["day", "store", "item", "value"], *lines]))
    expected = [each for number in range(4) for each in windows([100 * number + day + 0.5 for day in range(6)])]
    assert examples_of(path, sequence=["store", "item"], time="day", **FORECAST) == expected
    with pytest.raises(SettingError, match=r"occurs twice .* task\.sequence"):
        examples_of(path, sequence="store", time="day", input="value", **FORECAST)


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2022-01-01", periods=80).delete(range(30, 50)),
        pd.bdate_range("2022-01-03", periods=100).delete(range(30, 70)),
        pd.date_range("2022-01-01", periods=70, freq="min").delete(range(30, 40)),
        np.delete(np.arange(70), range(30, 40)),
    ],
)
def test_no_window_spans_a_hole(tmp_path, times):
    path = series_file(tmp_path, when=times)
    assert examples_of(path, time="when", **FORECAST) == windows(VALUES[:30]) + windows(VALUES[30:])
    assert "Dropped 4 windows across 1 hole in time" in notes_of(path, time="when", **FORECAST)


ALL_HOURS = pd.date_range("2022-01-03", periods=24 * 40, freq="h")


@pytest.mark.parametrize(
    "times",
    [
        pd.bdate_range("2022-03-01", periods=62).delete([33, 34]),  # with Easter
        ALL_HOURS[ALL_HOURS.day_of_week < 5],
        ALL_HOURS[(ALL_HOURS.day_of_week < 5) & (ALL_HOURS.hour > 6) & (ALL_HOURS.hour < 21)],
    ],
)
def test_nights_and_weekends_are_no_holes(tmp_path, times):
    values = (np.arange(len(times)) + 0.5).tolist()
    assert examples_of(series_file(tmp_path, values=values, when=times), time="when", **FORECAST) == windows(values)


@pytest.mark.parametrize("mark", [".", "..", "NULL", "#N/A", "–"])
def test_the_marks_for_a_gap(tmp_path, mark):
    path = series_file(tmp_path, values=[*VALUES[:30], mark, *VALUES[31:]], when=MONTHS)
    assert examples_of(path, time="when", **FORECAST) == windows(VALUES[:30]) + windows(VALUES[31:])


def test_the_three_header_lines_of_pandas(tmp_path):
    columns = pd.MultiIndex.from_product([["Close", "Open"], ["ACME"]], names=["Price", "Ticker"])
    path = saved(tmp_path, pd.DataFrame(np.transpose([VALUES, VALUES]), MONTHS.rename("Date"), columns).to_csv())
    settings = {"time": "Date", "label": "Close", "input": "Close", "window": 4}
    assert examples_of(path, **settings) == windows(VALUES)
    assert "Skipped units or further names under the header: line 2, 3" in notes_of(path, **settings)


@pytest.mark.parametrize(("delimiter", "least"), [(";", 900), (",", 900), (";", 1000)])
def test_a_point_that_may_group_thousands_is_asked_about(tmp_path, delimiter, least):
    visitors = [least + 37 * step % 500 for step in range(60)]
    lines = [[f"{each:,}".replace(",", "."), step] for step, each in enumerate(visitors)]
    path = saved(tmp_path, as_csv([["value", "t"], *lines], delimiter=delimiter))
    with pytest.raises(SettingError, match=r"line \d+: '1\.\d+' .* set task\.decimal"):
        examples_of(path, time="t", **FORECAST)
    assert examples_of(path, time="t", decimal="comma", **FORECAST) == windows(visitors)


def test_three_decimals_alone_leave_no_doubt(tmp_path):
    path = series_file(tmp_path, values=[f"{each:.3f}" for each in VALUES], t=range(60))
    assert examples_of(path, time="t", **FORECAST) == windows(VALUES)


def test_a_forecast_has_its_date(lab):
    def predicted(times):
        path = series_file(lab.folder, "new", VALUES[: len(times)], when=times, shop="a", item="b")
        return lab.command("predict", "out", path)

    path = series_file(lab.folder, when=MONTHS, shop="a", item="b")
    settings = ["task.time=when", "task.sequence=[shop,item]", "task.label=value", "task.window=4", "task.horizon=2"]
    lab.train("task=file", f"task.path={path}", *settings)
    for times, expected in [
        (MONTHS, "1971-04-01"),
        (pd.date_range("2023-06-30", "2023-12-31", freq="ME"), "2024-02-29"),
        (pd.bdate_range("2024-03-01", "2024-03-14"), "2024-03-18"),
        (pd.date_range("2024-03-01", "2024-03-14"), "2024-03-16"),
        (pd.bdate_range("2024-03-01", "2024-03-15", freq="C", weekmask="1111110"), "2024-03-18"),
        (pd.date_range("2023-09-01", "2024-01-31", freq="BME"), "2024-03-29"),
        (range(10, 60, 5), "65"),
        (pd.date_range("2024-03-01 08:00", periods=9, freq="15min", tz="+01:00"), "2024-03-01 09:30:00+00:00"),
    ]:
        (line,) = csv.DictReader(predicted(times).out.splitlines())
        assert (list(line), line["item"], line["when"]) == (["shop", "item", "label", "when"], "b", expected)
    assert "line 2: the last 4 steps of its series span a hole" in predicted(MONTHS.delete(range(50, 58))).err
    with_new_shop = saved(lab.folder, path.read_text() + "1971-02-01,z,b,1.5\n", "more")
    assert "line 62: its series is shorter" in lab.command("predict", "out", with_new_shop).err
    assert (
        lab.command("predict", "out", with_new_shop, "task.missing=drop").out == lab.command("predict", "out", path).out
    )


def test_the_first_weeks_of_a_year_stay_weeks_in_a_new_file(lab):
    weeks = pd.date_range("2020-06-01", periods=60, freq="7D").strftime("%G%V")
    path = series_file(lab.folder, when=weeks)
    lab.train("task=file", f"task.path={path}", "task.time=when", "task.label=value", "task.window=4")
    early = series_file(lab.folder, "new", VALUES[:10], when=range(202301, 202311))
    (line,) = csv.DictReader(lab.command("predict", "out", early).out.splitlines())
    assert line["when"] == "2023-03-13"  # the Monday of week 11
