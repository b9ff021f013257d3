import pytest

from pdejax.reporting import tables


@pytest.mark.parametrize(
    ("value", "text"),
    [(4 / 255, "4/255"), (0.5 / 255, "0.5/255"), (0.2, "0.2"), (1.5 * 0.2, "0.3"), (0, "0")],
)
def test_a_radius_is_written_as_people_write_it(value, text):
    assert tables.length(value) == text


def test_a_summary_has_the_mean_and_the_sample_deviation():
    records = [{"model": "a", "x": 0.1}, {"model": "b", "x": 0.5}, {"model": "a", "x": 0.3}]
    assert tables.summary(records, "model", {"x": "X"}).splitlines() == [
        "| Model | X           |",
        "| ----- | ----------- |",
        "| a     | 20.0 ± 14.1 |",
        "| b     | 50.0        |",
    ]
