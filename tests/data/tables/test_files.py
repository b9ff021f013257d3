"""One table in the forms in which people save it."""

import bz2
import gzip
import lzma
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest

import pdejax

CLEAN = "a,b,label\n" + "".join(f"{i}.5,-{i}.125,{['é', 'b'][i % 2]}\n" for i in range(10))
ROWS = [line.split(",") for line in CLEAN.splitlines()]


def examples(dataset):
    return sorted(
        (*x.tolist(), dataset.class_names[y])
        for split in (dataset.train, dataset.test)
        for x, y in zip(split.inputs, split.labels, strict=True)
    )


@pytest.fixture
def load(tmp_path):
    def load(text, name="t.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return examples(pdejax.load_dataset(tmp_path / name, **options))

    return load


EXPECTED = [(i + 0.5, -i - 0.125, "éb"[i % 2]) for i in range(10)]
FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "semicolons and points": CLEAN.replace(",", ";"),
    "quoted decimal commas": "".join('"' + '","'.join(r).replace(".", ",") + '"\n' for r in ROWS),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "spaces and a trailing comma": CLEAN.replace(",", " , ").replace("\n", ",\n"),
    "a true minus": CLEAN.replace("-", "−"),
    "no header": CLEAN.partition("\n")[2],
    "another name last": CLEAN.replace("label", "kind"),
    "the label first": "".join(f"{c},{a},{b}\n" for a, b, c in ROWS).replace("label", "CLASS"),
    "NumPy's header": "# " + "".join(f"{c},{a},{b}\n" for a, b, c in ROWS),
    "spaces": CLEAN.replace(",", " "),
    "aligned, with decimal commas": "".join(f"  {a:>6}  {b:>7}  {c}\n" for a, b, c in ROWS).replace(
        ".", ","
    ),
    "NumPy's header over spaces": "# " + CLEAN.replace(",", " "),
    "dollars and percent": CLEAN.replace("\n", "\n$")[:-1].replace("125", "125%"),
    "a unit in each cell": CLEAN.replace(".5,", ".5 mm,"),
    "a decomposed accent": CLEAN.replace("é", "e\u0301", 2),
    "an empty column": "".join(f",{','.join(row)}\n" for row in ROWS),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_files_result(form, load):
    assert load(FORMS[form]) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("My survey, 2024,\n\n" + CLEAN, "above row 3 is read as a title"),
        ("Report\n" + CLEAN.replace("label", "kind"), "above row 2 is read as a title"),
        (
            "".join(f"{i or ''},{','.join(row)}\n" for i, row in enumerate(ROWS)),
            "as an identifier or index",
        ),
        ("Unnamed: 0.1," + CLEAN.replace("\n", "\n7,")[:-2], "as an identifier or index"),
        ("0,1,0\n" + CLEAN.partition("\n")[2], "a header that numbers the columns"),
    ],
)
def test_what_is_left_out_is_said(text, message, load):
    with pytest.warns(UserWarning, match=message):
        assert load(text) == EXPECTED


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("t.data", bytes),
        ("T.CSV.GZ", gzip.compress),
        ("t.tsv.bz2", bz2.compress),
        ("t.dat.xz", lzma.compress),
    ],
)
def test_other_suffixes_and_packed_files(name, pack, load):
    assert load(pack(CLEAN.encode()), name) == EXPECTED


def test_a_zip_a_frame_parquet_and_excel(tmp_path):
    frame = pd.DataFrame(EXPECTED, columns=ROWS[0])
    with zipfile.ZipFile(tmp_path / "t.csv.zip", "w") as archive:
        archive.writestr("t.csv", CLEAN)
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_excel(tmp_path / "t.xlsx", index=False, startrow=2, startcol=1)
    for source in (frame, *(tmp_path / f"t.{suffix}" for suffix in ("csv.zip", "parquet", "xlsx"))):
        assert examples(pdejax.load_dataset(source)) == EXPECTED


def test_a_missing_extra_is_named(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(ValueError, match=r"pdejax\[excel\]"):
        load(b"PK", "t.xlsx")


@pytest.mark.parametrize("name", ["t.csv.gz", "t.csv.zip", "t.csv.bz2", "t.parquet", "t.xlsx"])
def test_a_damaged_file_is_named(name, load):
    with pytest.raises(ValueError, match=f"{name} is damaged"):
        load(gzip.compress(CLEAN.encode())[:-9], name)


@pytest.mark.parametrize("word", ["é", "Größe", "năm", "да", "猫", "≤50K", "naïve café", "ñ°"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_text_survives_each_encoding(word, encoding, load):
    word = word.encode(encoding, "replace").decode(encoding).replace("?", "q")
    assert load(CLEAN.replace("é", word).encode(encoding))[0][-1] == word


@pytest.mark.parametrize("encoding", ["shift_jis", "utf-16-le", "utf-32"])
def test_other_encodings_are_refused(encoding, load):
    with pytest.raises(ValueError, match="is not text in UTF-8"):
        load(CLEAN.replace("é", "猫、犬").encode(encoding))


def test_what_comes_after_the_first_lines_counts_too(load):
    rows = "a;b;label\n" + "".join(f"{i % 7};{i % 5};{i % 2}\n" for i in range(300))
    assert load(rows + "1000.5;3;1\n")[-1] == load(rows + "1.000,5;3;1\n")[-1] == (1000.5, 3, "1")
    for last, message in [("1;2;3;4", "row 302, has 4 cells"), ("1;2x;0", "row 302, 'b': '2x'")]:
        with pytest.raises(ValueError, match=message):
            load(rows + last)


def test_labels_that_look_like_something_else(load):
    for name in ("target", "≤50K"):
        found = load(CLEAN.partition("\n")[2].replace("é", name))
        assert [row[-1] for row in found] == [name, "b"] * 5
    with pytest.warns(UserWarning, match="few examples of 'NA'"):
        load(CLEAN.replace("3.125,b", "3.125,NA"))


def test_the_label_column_by_name_or_number_and_thousands(load):
    text = "".join(f"{c};{a};{b}\n" for a, b, c in ROWS).replace("label", "Kind").replace(".", ",")
    assert load(text, label_column="kind") == load(text, label_column=1) == EXPECTED
    assert load(text.replace("9,5", "1.234,5"), label_column=1)[-1][0] == 1234.5
    assert {row[-1] for row in load("x,y\n" + "1,2\n3,2.0\n5,10\n" * 4)} == {"2", "10"}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN.replace("3.5", "# 3.5"), {}, "row 5, 'a': '# 3.5' is not a number"),
        (CLEAN.replace("3.5", "inf"), {}, "row 5, 'a': 'inf' is not a number"),
        (CLEAN.replace("3.5", "1e60"), {}, "row 5, 'a': 1e.60 is not a number that float32"),
        (CLEAN + "Total,-46.25,b\n", {}, "row 12, is a sum"),
        ("a,label\n-,-\n" + "1.5,1\n2.5,2\n" * 3, {}, "row 2, 'label': the label is missing"),
        (CLEAN + CLEAN, {}, "row 12, repeats the header"),
        (CLEAN.replace("3.5", "3,5"), {}, "row 5, has 4 cell"),
        (CLEAN.replace("3.5", '"3,5"'), {}, "Use one decimal mark"),
        (CLEAN.replace("3.5", '"3.5'), {}, "row 5: a quotation mark is not closed"),
        (CLEAN.replace("3.125,b", "3.125,"), {}, "row 5, 'label': the label is missing"),
        (CLEAN + "Source: us\n", {}, "row 12, has 1 cell"),
        (CLEAN.replace("b,label", "class,label"), {}, "choose one with --label_column"),
        (CLEAN, {"label_column": "lable"}, "Did you mean 'label'"),
        ("a,b\n1,0.5\n2,1.5\n", {}, "0.5 is no whole number"),
        ("a;label\n1.234;x\n17;y\n", {}, "row 2, 'a': 1.234 could be a fraction or a thousand"),
        ("400,410,kind\n" + CLEAN.partition("\n")[2], {}, "could be a header"),
        (CLEAN.replace("\n", "\n7,")[:-2], {}, "row 1, names 3 columns, and the rows below have 4"),
        (CLEAN.replace("8.125,é", '8.125,"é'), {}, "row 10: a quotation mark"),
        ("a,label\n", {}, "no rows of data"),
        ("", {}, "no rows of data"),
        (b"PK\3\4\0\0\x81", {}, "is not text"),
        (CLEAN, {"max_gigabytes": 1e-7}, "past the limit"),
        (CLEAN, {"image_size": 8}, "is for images"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(text, options, message, load):
    with pytest.raises(ValueError, match=message) as error:
        load(text, **options)
    assert "t.csv" in str(error.value)


@pytest.mark.parametrize("seed", range(5))
def test_random_numbers_survive_a_round_trip(seed, load):
    rng = np.random.default_rng(seed)
    values = (rng.standard_normal((20, 3)) * 10.0 ** rng.integers(-8, 8, 3)).astype(np.float32)
    rows = [(*row, str(i % 2)) for i, row in enumerate(values.tolist())]
    text = "\n".join(";".join(map(str, row)).replace(".", ",") for row in rows)
    assert load(text) == sorted(rows)
