import shutil

import numpy as np
import pytest
from PIL import Image

import pdejax

pytestmark = pytest.mark.filterwarnings("error")

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
GREY = PIXELS[..., :1].repeat(3, 2)


def write(folder, *names, size=(6, 4)):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS).resize(size).save(folder / name, "PNG")


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6  # Show it turned a quarter clockwise.
    return Image.fromarray(np.rot90(PIXELS)), {"exif": exif}


def half_clear():
    alpha = np.zeros((4, 6, 1), np.uint8)
    alpha[:2] = 255
    return Image.fromarray(np.dstack([PIXELS, alpha])), {}


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("upper.PNG", (Image.fromarray(PIXELS), {}), PIXELS),
        ("grey.png", (Image.fromarray(GREY[..., 0]), {}), GREY),
        ("deep.png", (Image.fromarray(GREY[..., 0].astype(np.uint16) * 257), {}), GREY),
        ("palette.png", (Image.fromarray(PIXELS).quantize(256), {}), PIXELS),
        ("clear.png", half_clear(), np.vstack([PIXELS[:2], np.full((2, 6, 3), 255)])),
        ("ink.JPG", (Image.fromarray(PIXELS).convert("CMYK"), {"quality": 100}), PIXELS),
        ("turned.png", turned(), PIXELS),
        ("turned.tif", turned(), PIXELS),
        ("turned.jpeg", (turned()[0], turned()[1] | {"quality": 100, "subsampling": 0}), PIXELS),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_kind_of_file_gives_the_picture_that_it_shows(name, image, expected, tmp_path):
    write(tmp_path, "train/a/1.png", "train/b/1.png")
    (tmp_path / "test" / "b").mkdir(parents=True)
    image[0].save(tmp_path / "test" / "b" / name, **image[1])
    (tmp_path / "train" / "a" / ".DS_Store").touch()
    (tmp_path / "train" / "Thumbs.db").touch()
    dataset = pdejax.load_dataset(tmp_path)
    assert (dataset.class_names, dataset.test.labels.tolist()) == (("a", "b"), [1])
    assert dataset.test.inputs.dtype == np.uint8
    np.testing.assert_allclose(dataset.test.inputs[0], expected, atol=3 * ("j" in name.lower()))


def test_without_parts_a_seeded_fifth_is_the_test_set(tmp_path):
    write(tmp_path / "wrapper", *(f"{name}/{i}.png" for name in (10, 9) for i in range(10)))
    dataset = pdejax.load_dataset(tmp_path)
    assert (dataset.class_names, np.bincount(dataset.test.labels).tolist()) == (("9", "10"), [2, 2])


@pytest.mark.parametrize("parts", [("training_set", "test_set"), ("train/train", "SegTest")])
def test_parts_are_known_by_any_usual_name(parts, tmp_path):
    write(tmp_path, *(f"{part}/{name}/1.png" for part in parts for name in "ab"))
    assert pdejax.load_dataset(tmp_path).class_names == ("a", "b")


def test_a_part_never_becomes_a_class_in_silence(tmp_path):
    write(tmp_path, *(f"{name}/{i}.png" for name in ("a", "b", "test") for i in range(5)))
    with pytest.warns(UserWarning, match="test is read as a class"):
        pdejax.load_dataset(tmp_path)
    shutil.move(tmp_path / "test", tmp_path / "a")
    with pytest.raises(ValueError, match="test is named as a part"):
        pdejax.load_dataset(tmp_path)


@pytest.mark.parametrize("names", [("bus", "train"), ("invalid", "valid"), ("control", "test")])
def test_a_class_may_have_the_name_of_a_part(names, tmp_path):
    write(tmp_path, *(f"{name}/{i}.png" for name in names for i in range(5)))
    assert pdejax.load_dataset(tmp_path).class_names == names


def test_parts_without_labels_are_no_classes(tmp_path):
    write(tmp_path, *(f"{name}_images/{i}.png" for name in ("train", "test") for i in range(5)))
    with pytest.raises(ValueError, match="named as parts, but have no folders by class"):
        pdejax.load_dataset(tmp_path)


def test_a_class_that_is_a_dangling_link_is_an_error(tmp_path):
    write(tmp_path, "a/1.png", "b/1.png")
    (tmp_path / "c").symlink_to(tmp_path / "unmounted")
    with pytest.raises(ValueError, match=r"c is a link to .*unmounted, which does not exist"):
        pdejax.load_dataset(tmp_path)


def test_huge_photographs_get_a_working_size(tmp_path):
    for name in ("train/a", "train/b", "test/a"):
        (tmp_path / name).mkdir(parents=True)
        Image.new("RGB", (4000, 3000), "teal").save(tmp_path / name / "1.jpg")
    with pytest.warns(UserWarning, match="are 4000×3000; all are resized to 224×224"):
        assert pdejax.load_dataset(tmp_path).train.inputs.shape == (2, 224, 224, 3)


def test_a_photograph_keeps_its_centre_and_a_small_image_is_stretched(tmp_path):
    stripes = np.repeat(np.uint8([0, 0, 200, 200, 0, 0]), 50)[None].repeat(100, 0)
    for name in ("train/a", "train/b", "test/a"):
        (tmp_path / name).mkdir(parents=True)
        Image.fromarray(stripes).save(tmp_path / name / "1.png")

    def mean(**options):
        return pdejax.load_dataset(tmp_path, **options).test.inputs.mean()

    assert mean(image_size=100) == 200
    assert mean(image_size=100, crop_share=0) == pytest.approx(200 / 3, abs=1)
    assert mean(image_size=60) == pytest.approx(200 / 3, abs=1)


@pytest.mark.parametrize(
    ("extra", "size", "message"),
    [
        ("val/a/1.png", (6, 4), "validation part .* is not used"),
        ("train/a/notes.txt", (6, 4), "Left out.*notes.txt"),
        ("other/a/1.png", (6, 4), "Left out.*other"),
        ("Test/c/1.png", (6, 4), "no training example of 'c'"),
        ("train/a/2.png", (9, 9), "2 sizes; all are resized to 6×4"),
    ],
)
def test_nothing_is_left_out_or_changed_in_silence(extra, size, message, tmp_path):
    write(tmp_path, "train/a/1.png", "train/b/1.png", "Test/a/1.png")
    write(tmp_path, extra, size=size)
    with pytest.warns(UserWarning, match=message):
        assert pdejax.load_dataset(tmp_path).train.inputs.shape[1:] == (4, 6, 3)


def test_a_mistake_names_the_file(tmp_path):
    write(tmp_path, "a/1.png", "b/1.png", "loose.png")
    with pytest.raises(ValueError, match=r"loose\.png is in no class"):
        pdejax.load_dataset(tmp_path)
    (tmp_path / "loose.png").unlink()
    with pytest.raises(ValueError, match="past the limit of 8 GB"):
        pdejax.load_dataset(tmp_path, image_size=100_000)
    (tmp_path / "b" / "1.png").write_bytes((tmp_path / "a" / "1.png").read_bytes()[:60])
    with pytest.raises(ValueError, match=r"b.1\.png cannot be read"):
        pdejax.load_dataset(tmp_path)


def test_tiny_imagenet_is_tested_on_its_val(shared):
    folder = shared / "data" / "samples" / "tiny-imagenet-200"
    dataset = pdejax.load_dataset(folder)
    assert (dataset.train.inputs.shape, len(dataset.test)) == ((2000, 64, 64, 3), 1000)
    assert [dataset.class_names[i] for i in dataset.test.labels[:2]] == ["n03444034", "n04067472"]
    with Image.open(folder / "val" / "images" / "val_1.JPEG") as image:
        np.testing.assert_array_equal(dataset.test.inputs[1], image.convert("RGB"))


def test_tiny_imagenets_annotations_must_match_its_files(tmp_path):
    write(tmp_path, "train/n1/images/a.JPEG", "train/n2/images/a.JPEG", "val/n2/val_0.JPEG")
    (tmp_path / "wnids.txt").write_text("n2\nn1\n")
    lines = tmp_path / "val" / "val_annotations.txt"
    lines.write_text("val_0.JPEG\tn2\t0\t0\t1\t1\n")
    assert pdejax.load_dataset(tmp_path).test.labels.tolist() == [1]
    lines.write_text("val_0.JPEG\tn3\n")
    with pytest.raises(ValueError, match="line 1: there is no class 'n3'"):
        pdejax.load_dataset(tmp_path)
    shutil.rmtree(tmp_path / "train" / "n1")
    with pytest.raises(ValueError, match="n1 holds no image"):
        pdejax.load_dataset(tmp_path)
