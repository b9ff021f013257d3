"""What each column becomes, and which one is the label."""

import warnings

import numpy as np
import pandas as pd
import pytest

import pdejax

SIZE = 60
RNG = np.random.default_rng(0)
NOISE, CLASSES = RNG.normal(size=(2, SIZE)).round(2), RNG.permutation(SIZE) % 2


def table(**columns):
    return pd.DataFrame({**columns, "a": NOISE[0], "b": NOISE[1], "label": CLASSES})


@pytest.fixture
def load(tmp_path):
    """The data set of a frame that was saved as CSV, and the warnings as one text."""

    def load(frame, header=True, **options):
        frame.to_csv(tmp_path / "t.csv", index=False, header=header)
        with warnings.catch_warnings(record=True, action="always") as caught:
            dataset = pdejax.load_dataset(tmp_path / "t.csv", **options)
        return dataset, "\n".join(str(each.message) for each in caught)

    return load


IDENTIFIERS = {
    "counter": np.arange(SIZE),
    "countdown": np.arange(SIZE)[::-1] * 10,
    "row number": np.arange(SIZE) % 30,
    "with_gaps": np.cumsum(RNG.integers(1, 900, SIZE)),
    "shuffled": RNG.permutation(SIZE) + 1000,
    "PassengerId": RNG.integers(0, 10**9, SIZE),
    "patient_id": RNG.permutation(SIZE) // 2 * 77,
    "Sample code number": RNG.integers(0, 10**6, SIZE),
    "customer": [f"C-{n}" for n in RNG.permutation(SIZE)],
    "review": [
        f'Fine, "really".\nIt was visit {n}, and the last one of the year.' for n in range(SIZE)
    ],
    "date": pd.date_range("2020-01-01", periods=4).repeat(15),
    "account_id": [f"A{n // 2}" for n in range(SIZE)],
}


@pytest.mark.parametrize("name", IDENTIFIERS)
def test_identifiers_and_free_text_are_left_out_and_named_unless_kept(name, load):
    dataset, said = load(frame := table(**{name: IDENTIFIERS[name]}))
    assert dataset.feature_names == ("a", "b")
    assert f"{name!r} is left out" in said
    assert load(frame, keep_columns=[name])[0].feature_names[0].startswith(name)


@pytest.mark.parametrize("name", ["age", "income", "paid", "grid", "body mass index"])
def test_whole_numbers_that_measure_something_stay(name, load):
    values = np.random.default_rng(len(name)).integers(18, 10**5 if name == "income" else 80, SIZE)
    dataset, said = load(table(**{name: values}))
    assert (dataset.feature_names, said) == ((name, "a", "b"), "")


def test_a_column_is_dropped_by_name_or_number(load):
    assert load(table(), drop_columns=["A"])[0].feature_names == ("b",)
    assert load(table(), drop_columns="2")[0].feature_names == ("a",)
    for options, message in [
        ({"drop_columns": ["c"]}, "no columns named 'c', but --drop_columns names it"),
        ({"drop_columns": ["a"], "keep_columns": ["a"]}, "both name 'a'"),
        ({"drop_columns": ["a", "b"]}, "no column to use"),
        ({"drop_columns": ["label"], "label_column": "label"}, "names 'label', the label"),
    ]:
        with pytest.raises(ValueError, match=message):
            load(table(), **options)


def test_categories_and_truths_are_encoded_and_gaps_filled_from_the_training_part(load):
    test_rows = load(table())[0].test_rows
    train_rows = np.setdiff1d(np.arange(SIZE), test_rows)
    colour, size = np.array(["red", "blue", "red"] * 20, object), np.full(SIZE, 1000.5)
    size[train_rows] = np.arange(48) ** 2 / 8
    colour[test_rows[:2]], size[test_rows[0]] = ("?", "pink"), np.nan
    dataset, said = load(table(colour=colour, smoker=["Yes", "no"] * 30, size=size))

    assert dataset.feature_names == ("colour=blue", "colour=red", "smoker", "size", "a", "b")
    expected = np.c_[colour == "blue", colour == "red", np.arange(SIZE) % 2 == 0, size]
    np.testing.assert_array_equal(dataset.train.inputs[:, :4], expected[train_rows])
    assert dataset.test.inputs[0, [0, 1, 3]].tolist() == [0, 1, 23**2 / 8]
    assert dataset.test.inputs[1, :2].tolist() == [0, 0]
    assert "2 missing cell(s): 1 in 'colour', 1 in 'size'" in said
    assert "'pink' in 'colour'" in said
    assert "'colour (2)'" in str(dataset.encoding)


def test_categories_that_look_like_numbers(load):
    assert load(table(doors=["2", "4", "5more"] * 20))[0].feature_names[0] == "doors=2"
    frame = table(zone=pd.Categorical([1, 2, 3] * 20))
    assert pdejax.load_dataset(frame).feature_names[:3] == ("zone=1", "zone=2", "zone=3")


def test_a_second_spelling_of_a_category_is_named(load):
    assert "'Rome' and 'rome.'" in load(table(city=["Rome", "Oslo", "rome."] * 20))[1]


def test_a_measurement_with_many_words_is_no_category(load):
    with pytest.raises(ValueError, match=r"'<0\.5' is not a number"):
        load(table(lead=np.where(NOISE[0] < -0.5, "<0.5", NOISE[1].astype(str))))


@pytest.mark.parametrize("header", [True, False])
def test_spaces_inside_cells_do_not_cut_them(header, load):
    terms = {"term": ["60 months", "3 years"] * 30, "since": ["1 year", "4 years", "2 days"] * 20}
    dataset, _ = load(pd.DataFrame(terms | {"label": ["good"] * 30 + ["bad"] * 30}), header)
    assert (dataset.class_names, dataset.train.inputs.shape) == (("bad", "good"), (48, 5))


def test_a_first_row_with_rare_words_is_no_header(load):
    frame = table(name=[f"n{n}" for n in range(SIZE)], kind=["rare", *["x", "z"] * 29, "x"])
    dataset, _ = load(frame, header=False)
    assert len(dataset.train) + len(dataset.test) == SIZE


def test_a_column_or_an_order_that_gives_the_label_away_is_named(load):
    _, said = load(table(after=CLASSES + NOISE[0] / 20, city=np.array(["Rome", "Oslo"])[CLASSES]))
    assert "all but given by 'after', 'city' alone" in said
    assert "order of their classes" in load(table().sort_values("label"))[1]


def test_the_label_is_found_by_name_and_a_coordinate_is_not_taken_for_it(load):
    bits = RNG.integers(0, 2, SIZE)
    for name in ("labels", "y"):
        frame = pd.DataFrame({name: CLASSES, "x1": NOISE[0], "x2": bits})
        assert load(frame)[0].label_name == name
    for other in ("x", "month"):
        dataset, said = load(pd.DataFrame({other: NOISE[0], "y": bits, "kind": CLASSES}))
        assert dataset.label_name == "kind"
        assert "the last column, 'kind', is the label" in said


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (
            {
                "kind": np.sort(np.array(["x", "z"])[CLASSES]),
                "a": NOISE[0],
                "legs": RNG.integers(0, 9, SIZE),
            },
            "=kind or",
        ),
        ({"kind": CLASSES, "a": NOISE[0], "mass": RNG.integers(0, 30, SIZE)}, "=kind"),
        ({"kind": CLASSES, "a": NOISE[0], "corner": 0}, "are all '0'.*--label_column=kind"),
        (
            {"a": NOISE[0], **{f"c{n}": np.arange(SIZE) % 3 == n for n in range(3)}},
            "'c0', 'c1', 'c2'",
        ),
    ],
)
def test_a_doubtful_label_is_refused(columns, message, load):
    with pytest.raises(ValueError, match=message):
        load(pd.DataFrame(columns))


def test_different_texts_are_different_classes(load):
    names = ["1E2", "100", "100.0", "01", "1", "+1"]
    assert load(table().assign(label=names * 10))[0].class_names == ("01", "1", "100", "1E2")
    dataset, said = load(table().assign(label=["No", "no", "yes"] * 20))
    assert len(dataset.class_names) == 3
    assert "'No' and 'no', which count as two" in said


@pytest.mark.parametrize("header", [True, False])
def test_a_folder_has_two_parts_in_one_encoding(header, tmp_path):
    frame = table(colour=["red", "blue", "green"] * 20)
    frame.to_csv(tmp_path / "train.csv", index=False, header=header)
    test = frame[:12].assign(colour="red")
    (test.iloc[:, ::-1] if header else test).to_csv(
        tmp_path / "test.csv", index=False, header=header
    )
    dataset = pdejax.load_dataset(tmp_path)
    assert len(dataset.train) == SIZE
    np.testing.assert_allclose(dataset.test.inputs, np.c_[[[0, 0, 1]] * 12, NOISE.T[:12]], 1e-6)
    assert dataset.test.labels.tolist() == CLASSES[:12].tolist()

    test.drop(columns="label").to_csv(tmp_path / "test.csv", index=False, header=header)
    with pytest.warns(UserWarning, match="test.csv has no labels"):
        assert len(pdejax.load_dataset(tmp_path).train) == 48


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "options", "shape", "num_classes"),
    [
        ("data/samples/tables/glass.data", {}, (214, 9), 6),
        ("data/samples/tables/iris.data", {}, (150, 4), 3),
        ("data/samples/tables/penguins.csv", {"label_column": "species"}, (344, 9), 3),
        ("data/samples/tables/winequality-red.csv", {}, (1599, 11), 6),
        ("data/samples/tables/mnist_train_100.csv", {"label_column": 1}, (100, 784), 10),
        (
            "data/samples/tables/mnist_train_100.csv",
            {"label_column": 1, "image_size": 28},
            (100, 28, 28, 1),
            10,
        ),
        ("cases/savetxt.txt", {}, (30, 2), 2),
        ("cases/sample_id_leak.csv", {}, (200, 2), 2),
    ],
)
def test_published_tables(name, options, shape, num_classes, shared):
    dataset = pdejax.load_dataset(shared / name, **options)
    inputs = np.concatenate([dataset.train.inputs, dataset.test.inputs])
    assert (inputs.shape, len(dataset.class_names)) == (shape, num_classes)
