"""However a column is spelled, it gives the plain column's inputs or a message with the fix."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import set_up, simulate
from support.tables import inputs_of, plan_of, scenario, task_of, write, yes

from fedray import InputError

RNG = np.random.default_rng(0)
DAYS = pd.Timestamp("2022-01-01") + pd.to_timedelta(RNG.integers(1000, size=300), "D")
MOMENTS = DAYS + pd.to_timedelta(RNG.integers(1440, size=300), "min")
X = RNG.normal(size=300).round(2)
Y = yes(X > 0)
INCOMES = RNG.integers(300, 3000, size=300)


def same(cells, plain, sep=",", **data):
    spelled = task_of({"a": list(cells), "y": Y}, sep, **data)
    return spelled.fingerprint == task_of({"a": list(plain), "y": Y}).fingerprint


@pytest.mark.parametrize(
    "form",
    [
        *("{0.month}/{0.day}/{0:%y}", "{0:%Y/%m/%d}", "{0:%d/%m/%y}", "{0:%y-%m-%d}"),
        *("{0:%d.%m.%Y}", "{0:%m-%d-%Y}", "{0.day} {0:%B %Y}", "{0:%a, %b %d, %Y}", "{0:%d-%b-%y}"),
        *("{0:%d%b%Y}", "{0:%B} {0.day}th, {0.year}", "{0.year}. {0.month}. {0.day}."),
        "{0.year}년 {0.month}월 {0.day}일",
    ],
)
def test_dates_in_any_form_that_the_column_settles(form):
    assert same(map(form.format, DAYS), DAYS.strftime("%Y-%m-%d"))


@pytest.mark.parametrize("form", ["%m/%d/%Y %I:%M %p", "%d.%m.%y %H:%M:%S", "%c", "%F %R +0000"])
def test_dates_with_times(form):
    assert same(MOMENTS.strftime(form), MOMENTS.strftime("%Y-%m-%dT%H:%M"))


def test_months_mixed_forms_gaps_and_two_digit_years():
    assert same(DAYS.strftime("%b %Y"), DAYS.strftime("%Y-%m-01"))
    mixed = np.where(
        X > 1, "?", np.where(Y == "no", DAYS.strftime("%F"), DAYS.strftime("%m/%d/%Y"))
    )
    assert same(mixed, np.where(X > 1, "", DAYS.strftime("%F")))
    assert same(["13/01/1500", "31/12/9999"] * 150, ["1500-01-13", "9999-12-31"] * 150)
    births = pd.Timestamp("1940-01-01") + pd.to_timedelta(np.arange(300) * 77, "D")
    assert same(births.strftime("%d/%m/%y"), births.strftime("%F"))


def test_ambiguous_and_broken_dates_name_the_fix():
    early = DAYS.map(lambda day: day.replace(day=day.day % 12 + 1))
    with pytest.raises(InputError, match=r"data\.date_order: t\.csv, line \d+"):
        task_of({"a": early.strftime("%d/%m/%Y"), "y": Y})
    assert same(early.strftime("%d/%m/%Y"), early.strftime("%F"), date_order="dmy")
    assert same(early.strftime("%m/%d/%y"), early.strftime("%F"), date_order="mdy")
    for odd in ("31/02/2023", "12/25/2023", "unknown"):
        with pytest.raises(InputError, match=f"line 301: '{odd}' is no date"):
            task_of({"a": [*DAYS[1:].strftime("%d/%m/%Y"), odd], "y": Y})


@pytest.mark.parametrize(
    "values",
    [
        ["1.2.3", "1.2.10", "2.0.1"],
        ["10.0.0.1", "10.0.0.2"],
        ["[0-10)", "[10-20)"],
        ["2019-20", "2020-21"],
    ],
)
def test_codes_stay_categories(values):
    [column] = task_of({"a": np.resize(values, 300), "y": Y}).description["columns"]
    assert column["categories"] == sorted(values)


@pytest.mark.parametrize(
    "spell",
    [
        "{:,.2f}".format,
        lambda n: f"{n:,.2f}".translate(str.maketrans(",.", ".,")),
        lambda n: f"{n:,.2f}".translate(str.maketrans(",.", "\u202f,")) + " €",
        lambda n: f"{n:,.2f}".replace(",", "'").replace("-", "\u2212"),
        lambda n: f"(${-n:,.2f})" if n < 0 else f"${n:,.2f}",
        lambda n: f"{-n}-" if n < 0 else str(n),
        "{}%".format,
        "{} kg".format,
    ],
)
def test_numbers_as_people_write_them(spell):
    amounts = (X * 1500.25).round(2)
    assert same(map(spell, amounts), amounts, ";")


@pytest.mark.parametrize("sep", ";,\t")
def test_thousands_dots_need_the_decimal_mark_or_another_column(sep):
    dotted = [f"{n:,}".replace(",", ".") for n in INCOMES]
    with pytest.raises(InputError, match=r"data\.decimal: t\.csv, line"):
        task_of({"a": dotted, "y": Y}, sep)
    assert same(dotted, INCOMES, sep, decimal=",")
    settled = task_of({"a": dotted, "x": [str(x).replace(".", ",") for x in X], "y": Y}, sep)
    assert settled.fingerprint == task_of({"a": INCOMES, "x": X, "y": Y}).fingerprint


def test_three_decimals_are_no_thousands():
    task = task_of({"a": [f"{1 + n / 1000:.3f}" for n in INCOMES], "y": Y})
    assert 2 < task.description["columns"][0]["mean"] < 3


@pytest.mark.parametrize("odd", ["0.5", "€5"])
def test_mixed_units_are_refused(odd):
    with pytest.raises(InputError, match="no number like the others"):
        task_of({"a": [odd, *(f"{n}%" for n in INCOMES[1:])], "y": Y})


@pytest.mark.parametrize("word", ["Infinity", "-inf", "+INF", "∞", "1e999", "NAN"])
def test_infinity_is_a_gap(word):
    rates = np.arange(300).astype(str)
    assert same(np.where(X > 1.5, word, rates), np.where(X > 1.5, "", rates))


def test_lists_of_numbers_become_inputs():
    vectors = RNG.normal(size=(300, 4)).round(2)
    labels = yes(vectors[:, 2] > 0)
    plain = task_of(pd.DataFrame(vectors).add_prefix("x").assign(y=labels))
    frame = pd.DataFrame({"x": vectors.tolist(), "y": labels})
    frame.to_parquet("t.parquet")
    frame.assign(x=vectors.reshape(-1, 2, 2).tolist()).to_json(
        "t.jsonl", orient="records", lines=True
    )
    as_numpy_prints = write(frame.assign(x=list(map(str, vectors))), "numpy.csv")
    for path in ("t.parquet", "t.jsonl", write(frame), as_numpy_prints):
        assert set_up(scenario(path)).task.fingerprint == plain.fingerprint
    assert simulate(scenario("t.jsonl")).final["accuracy"] > 0.9
    with pytest.raises(InputError, match=r"line 2: the list .* has 2 numbers, and most have 4"):
        task_of(frame.assign(x=[[1, 2], *vectors[1:].tolist()]))


def test_lists_of_words_and_nested_objects():
    rows = [{"tags": ["a", "b"][: i % 3], "at": {"x": i % 5}, "y": i % 2} for i in range(60)]
    with open("t.jsonl", "w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    task = set_up(scenario("t.jsonl")).task
    assert inputs_of(task) == ["at.x", "tags[a]", "tags[b]"]
    means = [column["mean"] for column in task.description["columns"][1:]]
    assert means == pytest.approx([2 / 3, 1 / 3], abs=0.06)


def test_label_codes_stay_apart_and_whole_numbers_merge():
    assert task_of({"x": X, "y": ["1.1", "1.10", "2.1"] * 100}).classes == ["1.1", "1.10", "2.1"]
    assert task_of({"x": X, "y": ["1", "1.0", "10", "2"] * 75}).classes == ["1", "2", "10"]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        (["no", "yes"], ["no.", "yes."]),
        (["not spam", "spam"], ["Not_Spam", "'SPAM'"]),
        (["0.5", "1"], ["0.50", "1.0"]),
    ],
)
def test_test_labels_take_the_training_spelling(train, test):
    write({"x": X[200:], "y": np.take(test, X[200:] > 0)}, "test.csv")
    write({"x": X[:200], "y": np.take(train, X[:200] > 0)})
    outcome = simulate(scenario(test_path="test.csv"))
    assert outcome.simulation.setup.task.classes == train and outcome.final["accuracy"] > 0.9


def test_classes_that_differ_in_meaning_are_not_respelled():
    names = ["A", "A+", "A-", "C", "C#", "C++"]
    assert task_of({"x": X, "y": names * 50}).classes == names
    with pytest.raises(InputError, match=r"both 'no' and 'no\.'"):
        task_of({"x": X, "y": ["no", "no.", "yes"] * 100})


def test_test_classes_without_training_rows():
    write({"x": [1, 2, 3], "y": ["no", "maybe", "maybe"]}, "test.csv")
    plan = plan_of({"x": X, "y": Y}, test_path="test.csv")
    assert "no training row has the class of 2 of 3 test rows: maybe" in plan
    write({"x": [1, 2], "y": [0, 1]}, "test.csv")
    with pytest.raises(InputError, match="those have no, yes, and the test rows 0, 1"):
        plan_of({"x": X, "y": Y}, test_path="test.csv")


@pytest.mark.parametrize(
    "amounts", [(100 + 10 * X).round(), X.round(1), X * np.pi, [f"${10 * x:.0f}" for x in X]]
)
def test_amounts_are_not_taken_for_classes(amounts):
    with pytest.raises(InputError, match="`task: regression`"):
        task_of({"x": X, "y": amounts})


def test_numbered_classes_are_classes():
    assert len(task_of({"x": X, "y": np.arange(300) % 100}).classes) == 100
    assert len(task_of({"x": X, "y": np.arange(300) % 30 * 7}, task="classification").classes) == 30


def test_a_missing_header_is_named():
    pd.DataFrame({"x": X, "y": Y}).to_csv("t.csv", header=False, index=False)
    with pytest.raises(InputError, match=r"header seems to be missing.* `columns`"):
        set_up(scenario())
    with pytest.raises(InputError, match=r"3 names, but t\.csv has 2 columns"):
        set_up(scenario(columns=["x", "z", "y"]))
    assert simulate(scenario(columns=["x", "y"])).final["accuracy"] > 0.9


def test_a_workbook_gives_the_result_of_its_csv():
    frame = pd.DataFrame({"day": DAYS, "a": INCOMES / 1000, "ok": X > 1, "y": Y})
    frame = frame.assign(a=frame["a"].astype(object).mask(X > 1.5, "n/a"))
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="About")
        frame.to_excel(book, sheet_name="Rows", startrow=2, startcol=1, index=False)
    Path("t.xlsx").rename("T.XLSX")
    plain = task_of(frame, decimal=".").fingerprint
    assert set_up(scenario("T.XLSX")).task.fingerprint == plain
    with pd.ExcelWriter("two.xlsx") as book:
        frame[:50].to_excel(book, sheet_name="2023")
        frame.to_excel(book, sheet_name="2024")
    with pytest.raises(InputError, match=r"tables in 2023, 2024\. Name one as `sheet`"):
        set_up(scenario("two.xlsx"))
    assert set_up(scenario("two.xlsx", sheet=2024)).task.fingerprint == plain
