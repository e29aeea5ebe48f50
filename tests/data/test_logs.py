"""Long tables, held against plain loops over the events."""

import csv
import random
from collections import Counter
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from files import as_csv, examples_of, notes_of, saved, splits_of
from lab import public_data

import permlab
from permlab import SettingError
from permlab.data import FileTask

SOURCE, START = random.Random(0), datetime(2023, 12, 28, 9, 30)
CASES = {f"c{number:02}": SOURCE.choices(["open", "look up", "pay", "close"], k=2 + number % 5) for number in range(60)}
LABELS = {case: "ab"[events[0] < events[-1]] for case, events in CASES.items()}
EVENTS = [
    (case, START + timedelta(hours=29 * step + number), event, LABELS[case])
    for number, (case, events) in enumerate(CASES.items())
    for step, event in enumerate(events)
]
WHOLE = [(tuple(events), LABELS[case]) for case, events in CASES.items()]
LOG = {"sequence": "case", "time": "time", "input": "event"}


def log_file(folder, events=EVENTS, spell=str, seed=0, name="log.csv"):
    rows = [[case, spell(time), *rest] for case, time, *rest in events]
    if seed is not None:
        random.Random(seed).shuffle(rows)
    return saved(folder, as_csv([["case", "time", "event", "label"], *rows]), name)


def in_some_zone(time):
    return time.replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=time.day % 3 * 23 - 23))).isoformat()


SPELLINGS = {
    "iso": str,
    "zones": in_some_zone,
    "seconds": lambda time: (time - START).total_seconds() / 7,
    "nanoseconds": lambda time: 1_700_000_000_000_000_000 + (time - START) // timedelta(hours=1),
    "javascript": lambda time: f"{datetime.fromisoformat(in_some_zone(time)):%a %b %d %Y %H:%M:%S GMT%z} (Here)",
    "spans": lambda time: pd.Timedelta(time - START),
    "from a sheet": lambda time: f"{time.month}/{time.day}/{time:%y} {time.hour}:{time:%M}",
    **{
        form: lambda time, form=form: time.strftime(form)
        for form in (
            "%Y-%m-%dT%H:%M:%S.%fZ",
            "%Y-%m-%d %H:%M:%S UTC",
            "%Y/%m/%d",
            "%Y%m%d",
            "%Y年%m月%d日 %H:%M",
            "%d.%m.%Y %H:%M",
            "%m/%d/%Y %I:%M:%S %p",
            "%d %b %Y %H:%M",
            "%d%m%Y",
            "%B %d, %Y, %I %p",
            "%d%b%Y:%H:%M:%S",
            "%d/%b/%Y:%H:%M:%S +0000",
        )
    },
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_events_are_gathered_and_put_in_time(tmp_path, name):
    assert examples_of(log_file(tmp_path, spell=SPELLINGS[name]), **LOG) == WHOLE


def test_hours_of_one_day(tmp_path):
    events = [(case, datetime(2024, 1, 13, hour), hour, case) for case in "ab" for hour in (0, 1, 11, 12, 13, 23)]
    for form in ("%m/%d/%Y %I:%M %p", "%H:%M", "%I:%M %p", "%Y-%m-%d %I %p"):
        path = log_file(tmp_path, events, lambda time, form=form: time.strftime(form))
        assert examples_of(path, **LOG)[0][0] == ("0", "1", "11", "12", "13", "23")


def test_it_asks_whether_the_day_is_first(tmp_path):
    path = log_file(tmp_path, [(case, day, day, case) for case in "ab" for day in ("01/02/2024", "02/01/2024")])
    with pytest.raises(SettingError, match=r"line \d.*task.dates=day_first or task.dates=month_first"):
        examples_of(path, **LOG)
    assert examples_of(path, **LOG, dates="day_first")[0][0] == ("02/01/2024", "01/02/2024")
    assert examples_of(path, **LOG, dates="month_first")[0][0] == ("01/02/2024", "02/01/2024")


def test_without_times_the_lines_give_the_order(tmp_path):
    path = log_file(tmp_path, sorted(EVENTS, key=lambda event: event[1]), seed=None)
    assert examples_of(path, sequence="case", input="event") == WHOLE


def test_prefixes_are_cut_and_stay_together(tmp_path):
    path, settings = log_file(tmp_path), LOG | {"next": True, "recent": 3}
    expected = [(tuple(each[:end][-3:]), each[end]) for each in CASES.values() for end in range(1, len(each))]
    assert examples_of(path, **settings) == expected
    groups = FileTask(path, **settings).read().rows.groups
    assert np.bincount(groups).tolist() == [len(each) - 1 for each in CASES.values()]
    assert np.ptp(np.flatnonzero(groups == 4)) == 4 and "last 3 elements" in notes_of(path, **settings)


def test_the_next_element_of_rows(tmp_path):
    path = saved(tmp_path, 'x\n"[0.5, 1.5, 2.5]"\n"[7.5, 6.5]"\n')
    assert examples_of(path, input="x", next=True) == [((0.5,), 1.5), ((0.5, 1.5), 2.5), ((7.5,), 6.5)]


def test_elements_of_several_columns(tmp_path):
    rows = [[case, step, step / 2 + case, -case - 0.25, case % 2] for step in (2, 0, 1) for case in range(4)]
    path = saved(tmp_path, as_csv([["id", "t", "x", "y", "label"], *rows]))
    assert examples_of(path, sequence="id", time="t")[1] == (((1, -1.25), (1.5, -1.25), (2, -1.25)), "1")
    both = examples_of(log_file(tmp_path), **LOG | {"input": ["label", "event"]}, next=True, label="event")
    assert both[0] == (((LABELS["c00"], CASES["c00"][0]),), CASES["c00"][1])


def test_ties_carry_no_order_and_do_not_depend_on_the_lines(tmp_path):
    events = [(case, 5, item, case % 2) for case in range(600) for item in "abc"]
    path = log_file(tmp_path, events, seed=None, name="sorted.csv")
    with pytest.raises(SettingError, match=r"100% of its events .* task\.ties=file .* task\.ties=random"):
        examples_of(path, **LOG)
    at_random = LOG | {"ties": "random"}
    drawn = examples_of(path, **at_random)
    assert drawn == examples_of(log_file(tmp_path, events), **at_random) != examples_of(path, seed=1, **at_random)
    assert list(Counter(order for order, _ in drawn).values()) == pytest.approx([100] * 6, abs=30)
    assert {order for order, _ in examples_of(path, **LOG, ties="file")} == {("a", "b", "c")}
    assert "1,800 events (100.0%) are tied" in notes_of(path, **at_random)


def test_gaps_in_a_log(tmp_path):
    path = log_file(tmp_path, [*EVENTS, ("c00", datetime(2020, 1, 1), "", "")], seed=None)
    with pytest.raises(SettingError, match=f"line {len(EVENTS) + 2}: .*task.missing=drop or task.missing=fill"):
        examples_of(path, **LOG)
    assert examples_of(path, **LOG, missing="drop") == WHOLE
    assert examples_of(path, **LOG, missing="fill")[0][0] == ("<missing>", *CASES["c00"])


def test_a_long_sequence_costs_only_itself(tmp_path):
    path = log_file(tmp_path, [*EVENTS, *(("z", START + timedelta(seconds=n), "pay", "a") for n in range(9000))])
    with pytest.raises(SettingError, match=r"limit of 8,192 .* task\.recent"):
        examples_of(path, **LOG)
    assert examples_of(path, **LOG, recent=10) == [*WHOLE, (("pay",) * 10, "a")]
    assert len(FileTask(path, **LOG, next=True).read().rows.codes) < 32 * 9000 + 1000


@pytest.mark.parametrize(
    ("last", "settings", "message"),
    [
        (("c00", START, "pay", "z"), {}, r"line \d+: the label .* on line \d+ of the same sequence, 'c00'"),
        (("c00", "soon", "pay", ""), {}, "line 242: .*'soon' .* cannot be read"),
        (("c00", "2024-02-30", "pay", ""), {}, "line 242: .* cannot be read"),
        (("c00", "2024-02-03T10:00Z", "pay", ""), {}, "line 242: .* differ in their time zones"),
        (("c00", "", "pay", ""), {}, "line 242: the time .* is missing"),
        (("c00", "NULL", "pay", ""), {}, "line 242: the time .* is missing"),
        (("c00", "Dec 31 10:00:00", "pay", ""), {}, "line 242: .* cannot be read"),
        (("", START, "pay", ""), {}, "line 242: the sequence .* is missing"),
        (("new", START, "pay", ""), {}, "line 242: the label .* is missing"),
        (EVENTS[0], {"sequence": None}, "task.time needs task.sequence"),
        (EVENTS[0], {"per_step": 2}, "drop task.per_step"),
        (EVENTS[0], {"time": None, "input": None}, "seems to hold times"),
    ],
)
def test_refusals(tmp_path, last, settings, message):
    with pytest.raises(SettingError, match=message):
        examples_of(log_file(tmp_path, [*EVENTS, last], seed=None), **LOG | settings)


@pytest.mark.parametrize("spelling", ["iso", "seconds"])
@pytest.mark.parametrize("settings", [{}, {"label": "event"}, {"input": "event"}, {"input": ["case", "time"]}])
def test_the_settings_are_suggested(tmp_path, settings, spelling):
    with pytest.raises(SettingError, match=r"task\.sequence=case task\.time=time"):
        splits_of(log_file(tmp_path, spell=SPELLINGS[spelling]), **settings)


def test_the_advice_is_given_once(tmp_path):
    path, advice = log_file(tmp_path), "If each line is one event, set task.sequence=case task.time=time"
    with pytest.raises(SettingError, match="look like the events of a long table") as refusal:
        splits_of(path, input="event")
    assert str(refusal.value).count(advice) == 1


def test_a_time_among_the_inputs_is_pointed_out(tmp_path):
    assert "tells when an event came" in notes_of(log_file(tmp_path), **LOG | {"input": ["event", "time"]})


def test_a_log_in_parts_and_in_other_formats(tmp_path):
    halves = [log_file(tmp_path, EVENTS[start::2], name=f"{start}.csv") for start in (0, 1)]
    assert examples_of(halves, **LOG) == WHOLE
    frame = pd.DataFrame(EVENTS[::-1], columns=["case", "time", "event", "label"])
    frame.to_excel(tmp_path / "log.xlsx", index=False)
    frame["time"] = frame["time"].dt.as_unit("ns").dt.tz_localize("UTC") + pd.Timedelta(1)
    frame.to_parquet(tmp_path / "log.parquet")
    assert examples_of(tmp_path / "log.xlsx", **LOG) == examples_of(tmp_path / "log.parquet", **LOG) == WHOLE


@pytest.mark.slow
def test_a_dataframe_gets_the_files_answer(lab):
    frame = pd.DataFrame(EVENTS, columns=["case", "time", "event", "label"])
    lab.command("ask", log_file(lab.folder), *(f"task.{name}={value}" for name, value in LOG.items()), "output_dir=out")
    answer = permlab.order_matters(frame.drop(columns="label"), frame["label"], **LOG)
    assert (answer.examples, list(answer.interval)) == (60, lab.summary()["comparisons"][0]["interval"])


@pytest.mark.slow
def test_predict_gives_the_next_event_of_each_sequence(lab):
    cycle = ["open", "pay", "close"]
    events = [(case, step, cycle[(case + step) % 3]) for case in range(60) for step in range(2 + case % 4)]
    settings = [f"task.{name}={value}" for name, value in LOG.items()]
    frame = pd.DataFrame(events, columns=["case", "time", "event"])
    budget = ["task.next=true", "task.recent=3", "pe=learned", "pool=last", "trainer.max_steps=80", "model.width=16"]
    run = permlab.train(*settings, *budget, data=frame, output_dir="out", progress=False).folders[0]
    new = [["y", 1, "pay"], *(["x", -step, cycle[-step % 3]] for step in range(9)), ["z", 1, "close"]]
    outcome = lab.command("predict", run, saved(lab.folder, as_csv([["case", "time", "event"], *new])))
    answers = {row["case"]: row["label"] for row in csv.DictReader(outcome.out.splitlines())}
    assert answers == {"x": "pay", "y": "close", "z": "open"}


@pytest.mark.slow
def test_the_help_desk(lab):
    header, *lines = (path := public_data("helpdesk/helpdesk.csv")).read_text().splitlines()
    random.Random(1).shuffle(lines)
    settings = ["task.sequence=CaseID", "task.time=CompleteTimestamp", "task.input=ActivityID", "task.next=true"]
    found = []
    for file in (path, saved(lab.folder, "\n".join([header, *lines]))):
        assert lab.command("ask", file, *settings, "output_dir=out").status == 0
        comparison = lab.summary()["comparisons"][0]
        found.append([comparison["blind"]["score"], comparison["aware"]["score"], *comparison["interval"]])
    assert lab.summary()["examples"] == 9906 and found[0] == found[1]
    # A table of bags that has seen every test row scores 0.777, and learners that have not about 0.770.
    assert found[0][0] >= 0.765 and found[0][1] >= 0.77 and comparison["gain"] < 0.02


@pytest.mark.slow
def test_a_clickstream_with_many_pages():
    source, pages = random.Random(0), 60
    follows, events = [source.randrange(pages) for _ in range(pages)], []
    for user in range(200):
        page = source.randrange(pages)
        for _ in range(11):
            events.append((user, f"p{page}"))
            page = follows[page] if source.random() < 0.5 else source.randrange(pages)
    answer = permlab.order_matters(pd.DataFrame(events, columns=["user", "page"]), sequence="user", next=True)
    assert answer.verdict == "helps" and answer.aware_score == pytest.approx(0.51, abs=0.04)
    assert "many classes" in answer.notes[-1]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["Jan-22", "Mar-22"], "a month or a day: set task.time_format"),
        (["59:10", "1:02:03"], "H:MM:SS"),
        (["23-Nov-01", "24-Jul-01"], "year_first"),
    ],
)
def test_times_that_leave_doubt(tmp_path, times, message):
    with pytest.raises(SettingError, match=message):
        examples_of(log_file(tmp_path, [(case, time, time, case) for case in "ab" for time in times]), **LOG)


def test_what_has_no_name_time_or_label_is_dropped(tmp_path):
    events = [(1, 1, 5, "x"), (1, "NA", 6, "x"), (1, 2, "NA", "x"), (1, 3, 7, "x"), (1, 4, 6, "x"), ("NULL", 1, 5, "y")]
    events += [(2, 1, 7, "y"), (2, 2, 5, "y"), (3, 1, 5, ""), (3, 2, 6, "")]
    assert examples_of(log_file(tmp_path, events), **LOG, missing="drop") == [(tuple("576"), "x"), (tuple("75"), "y")]
    with_times = log_file(tmp_path, [events[0], *events[2:5]])
    assert [label for _, label in examples_of(with_times, **LOG, next=True, missing="fill")] == ["7", "6"]


def test_tables_that_only_resemble_a_log_are_read(tmp_path):
    rows = [[n % 20, n / 7, n / 5, n / 3, n % 3] for n in range(90)]
    assert len(examples_of(saved(tmp_path, as_csv([["user_id", "t-2", "t-1", "t", "label"], *rows])), group=0)) == 90
    rows = [[engine, cycle, cycle / 7, engine % 2] for engine in range(20) for cycle in range(1, 6)]
    with pytest.raises(SettingError, match=r"task\.sequence=engine task\.time=cycle"):
        examples_of(saved(tmp_path, as_csv([["engine", "cycle", "heat", "label"], *rows])))
