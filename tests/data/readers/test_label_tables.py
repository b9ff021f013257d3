"""Folders of images with a table of labels."""

import pytest
from PIL import Image

import pdejax

pytestmark = pytest.mark.filterwarnings("error")

KINDS = ["cat", "dog"] * 5


def write(folder, table, name="labels.csv", inner="images", offset=0):
    """Image `i` has the grey level `100 + i`."""
    (folder / inner).mkdir(exist_ok=True)
    for number in range(10):
        Image.new("L", (4, 4), 100 + offset + number).save(folder / inner / f"{number}.png")
    header, line = table
    rows = [line.format(i=i, kind=kind, cat=1 - i % 2, dog=i % 2) for i, kind in enumerate(KINDS)]
    (folder / name).write_text("\n".join([header, *reversed(rows)]).strip())


def kinds(dataset, split):
    labels = (dataset.class_names[label] for label in split.labels)
    return dict(zip((split.inputs[:, 0, 0, 0] - 100).tolist(), labels, strict=True))


@pytest.mark.parametrize(
    "table",
    [
        ("id,label", "{i},{kind}"),
        ("breed;file", "{kind};{i}.png"),
        ("", "images/{i}.png,{kind}"),
        ("path,width,class", "C:\\data\\images\\{i}.png,4,{kind}"),
        ("image_id,cat,dog", "{i}.png,{cat},{dog}"),
    ],
    ids=lambda table: table[1],
)
def test_each_image_gets_the_label_of_its_row(table, tmp_path):
    write(tmp_path, table)
    (tmp_path / "sample_submission.csv").write_text("id,label\n0,dog\n")
    dataset = pdejax.load_dataset(tmp_path)
    assert kinds(dataset, dataset.train) | kinds(dataset, dataset.test) == dict(enumerate(KINDS))


def test_two_tables_label_two_parts_with_the_same_file_names(tmp_path):
    write(tmp_path, ("id,label", "{i},{kind}"), "train.csv", "train_images")
    write(tmp_path, ("id,label", "{i},{kind}"), "test.csv", "test_images", offset=10)
    dataset = pdejax.load_dataset(tmp_path)
    assert kinds(dataset, dataset.test) == dict(enumerate(KINDS, 10))


def test_a_test_part_without_labels_is_left_out_aloud(tmp_path):
    write(tmp_path, ("id,label", "{i},{kind}"), "train.csv", "train")
    write(tmp_path, ("id", "{i}"), "test.csv", "test")
    with pytest.warns(UserWarning, match="Left out, as no table gives their labels"):
        assert len(pdejax.load_dataset(tmp_path).train) == 8


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("77.png,cat", "row 12: '77.png' is no image there"),
        ("1.png,cat", "row 12: '1.png' is both 'dog' and 'cat'"),
        ("1.png,NA", "row 12: '1.png' has no label"),
    ],
)
def test_a_wrong_row_is_named(row, message, tmp_path):
    write(tmp_path, ("file,label", "{i}.png,{kind}"))
    with (tmp_path / "labels.csv").open("a") as file:
        file.write(f"\n{row}")
    with pytest.raises(ValueError, match=message):
        pdejax.load_dataset(tmp_path)


def test_of_several_columns_the_user_chooses(tmp_path):
    write(tmp_path, ("file,kind,is_dog", "{i}.png,{kind},{dog}"))
    with pytest.raises(ValueError, match="Give --label_column one of 'kind', 'is_dog'"):
        pdejax.load_dataset(tmp_path)
    assert pdejax.load_dataset(tmp_path, label_column="is_dog").class_names == ("0", "1")
