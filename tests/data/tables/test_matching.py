"""New tables, read as a trained model's own was."""

import pytest

import pdejax
from pdejax.data import sources
from pdejax.data.readers.reading import Reading
from pdejax.data.tables.matching import read_features

pytestmark = pytest.mark.filterwarnings("ignore")

ROWS = [
    f"{['average', 'low'][i % 2]},{['big', 'small'][i % 3 % 2]},{i}.5 kg,{'ab'[i % 2]}"
    for i in range(30)
]
FEATURES = [[1, 0, 1, 0, 0.5], [0, 1, 0, 1, 1.5]]


@pytest.fixture
def write(tmp_path):
    def write(*lines):
        (tmp_path / "t.csv").write_text("\n".join(lines))
        return tmp_path / "t.csv"

    return write


@pytest.fixture
def encoding(write):
    return pdejax.load_dataset(write(*ROWS)).encoding


@pytest.mark.parametrize(
    "lines",
    [
        ROWS[:2],
        ["average,big,0.5", "low,small,1.5"],
        ["a,average,big,0.5", "b,low,small,1.5"],
        ["id,p,q,r", "7,average,big,0.5", "8,low,small,1.5"],
    ],
)
def test_a_short_table_loses_no_row_and_no_column_slips(lines, write, encoding):
    assert read_features(write(*lines), Reading(), encoding, "ab")[1].tolist() == FEATURES


def test_one_row_will_do(write, encoding):
    assert read_features(write(ROWS[0]), Reading(), encoding, "ab")[1].tolist() == FEATURES[:1]


@pytest.mark.parametrize(
    ("line", "message"), [("low,big,3 lb", "in lb, and the training"), ("7,low,big,3", "has 4 col")]
)
def test_another_unit_or_an_unknown_column_is_refused(line, message, write, encoding):
    with pytest.raises(ValueError, match=message):
        read_features(write(line), Reading(), encoding, "ab")


def test_the_label_may_stand_elsewhere(write, encoding):
    moved = write(*(f"{row[-1]},{row[:-2]}" for row in ROWS))
    dataset = sources.read(moved, Reading(label_column="1"), encoding)
    assert dataset.class_names == ("a", "b")
    assert (dataset.train.inputs[:, 1] == dataset.train.labels).all()
