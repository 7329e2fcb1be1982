import pickle
from importlib.resources import files

import numpy as np
import pytest
from PIL import Image

from effbench.data import decoding, open_dataset
from effbench.data.source import Shape
from effbench.errors import InputError
from tests.bench.support import encode, write_parquet

SHAPE = Shape(4, 4, 1)


def numbered(path, numbers, **options):
    """Each image is filled with its number, and is labelled 1 if that divides by 4."""
    labels = options.pop("labels", [int(number % 4 == 0) for number in numbers])
    write_parquet(path, [np.full((4, 4), number, np.uint8) for number in numbers], labels, **options)


def numbers_in(images):
    return np.asarray(images)[:, 0, 0, 0].tolist()


def test_the_packaged_subset_is_small_balanced_and_has_three_separate_splits():
    dataset = open_dataset(None, pretrained=False)
    images, labels = dataset.training(dataset.shape)
    scored = np.load(dataset.scored_images(dataset.shape).path)

    assert len((files("effbench.data.fashion_mnist") / "subset.npz").read_bytes()) <= 6_000_000
    assert (images.shape, scored.shape) == ((10_000, 28, 28, 1), (3000, 28, 28, 1))
    assert np.bincount(labels).tolist() == [1000] * 10
    assert not {image.tobytes() for image in images} & {image.tobytes() for image in scored}


def test_validation_images_are_held_out_from_training_in_the_classes_proportions(tmp_path):
    numbered(tmp_path / "train.parquet", range(200))
    numbered(tmp_path / "test.parquet", range(200, 240))
    dataset = open_dataset(tmp_path, pretrained=False)

    training, labels = dataset.training(SHAPE)
    scored = numbers_in(np.load(dataset.scored_images(SHAPE).path))

    assert scored[:40] == list(range(200, 240))
    assert sorted(numbers_in(training) + scored[40:]) == list(range(200))
    assert labels.tolist() == [int(number % 4 == 0) for number in numbers_in(training)]
    graded = dataset.grade(np.ones(60, int))
    assert [(len(hits), hits.sum()) for hits in graded.values()] == [(40, 10), (20, 5), (40, 10)]


@pytest.mark.parametrize(
    ("splits", "pretrained", "sizes"),
    [
        (["train", "test"], True, (100, 20, 80)),
        (["test"], True, (100, 20, 80)),
        (["train", "val", "test"], True, (100, 100, 100)),
        (["train", "validation"], False, (100, 10, 100)),
        (["train"], False, (10, 10, 10)),
    ],
)
def test_missing_splits_are_made_without_using_images_that_the_model_has_seen(tmp_path, splits, pretrained, sizes):
    for split in splits:
        numbered(tmp_path / f"{split}.parquet", range(100))
    dataset = open_dataset(tmp_path, pretrained)
    graded = dataset.grade(np.zeros(len(np.load(dataset.scored_images(SHAPE).path)), int))
    assert tuple(len(graded[name]) for name in ("test", "validation", "held_out")) == sizes


def test_a_parquet_data_set_can_be_sent_to_another_process(tmp_path):
    numbered(tmp_path / "test.parquet", range(10))
    received = pickle.loads(pickle.dumps(open_dataset(tmp_path, True)))
    assert numbers_in(np.load(received.scored_images(SHAPE).path)) == list(range(10))


def test_images_are_decoded_once(tmp_path, monkeypatch):
    numbered(tmp_path / "train.parquet", range(7, 57))
    first, _ = open_dataset(tmp_path, False).training(SHAPE)
    monkeypatch.setattr(decoding, "to_array", lambda *_: pytest.fail("decoded again"))
    np.testing.assert_array_equal(open_dataset(tmp_path, False).training(SHAPE)[0], first)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("data/test-00000-of-00001.parquet", {"names": ["no", "yes"], "columns": ("img", "answer")}),
        ("default/test/0000.parquet", {"columns": ("picture", "Label")}),
        ("TEST.PARQUET", {"labels": ["yes", "no", "no", "no", "yes"]}),
        ("test.parquet", {"labels": [1.0, 0.0, 0.0, 0.0, 1.0]}),
    ],
)
def test_parquet_folders_load_as_people_save_them(tmp_path, name, options):
    numbered(tmp_path / name, range(5), **options)
    (tmp_path / "._test.parquet").write_bytes(b"left by macOS")
    assert open_dataset(tmp_path, True).test_labels.tolist() == [1, 0, 0, 0, 1]


def test_a_test_split_with_hidden_labels_gives_way_to_the_validation_split(tmp_path):
    numbered(tmp_path / "validation.parquet", range(10))
    numbered(tmp_path / "test.parquet", range(20), labels=[-1] * 20)
    assert "10 test images" in str(open_dataset(tmp_path, True))


def test_a_picture_loads_as_a_viewer_shows_it(tmp_path):
    halves = np.zeros((32, 64, 3), np.uint8)
    halves[:, :32, 0] = halves[:, 32:, 2] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    pictures = [encode(halves, format="jpeg", exif=exif), encode(np.full((8, 8), 0x8000, np.uint16))] * 5
    write_parquet(tmp_path / "test.parquet", pictures, [0, 1] * 5)
    dataset = open_dataset(tmp_path, True)

    turned, deep = np.load(dataset.scored_images(dataset.shape).path)[:2]

    assert dataset.shape == (32, 32, 3)
    assert (turned[0, 16].argmax(), turned[-1, 16].argmax()) == (0, 2)
    assert (deep == 128).all()


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda at: (at / "test.parquet").write_text("version https://git-lfs"), "test.parquet is damaged"),
        (lambda at: [numbered(at / f"{n}.parquet", range(9)) for n in ("test", "b")], "Cannot tell the split"),
        (lambda at: numbered(at / "train.parquet", range(9)), "only training images"),
        (lambda at: numbered(at / "test.parquet", range(9), columns=("image", "id")), "needs a column named label"),
        (lambda at: numbered(at / "test.parquet", range(3), labels=[0, None, 1]), "Row 2 .* label None"),
        (lambda at: numbered(at / "test.parquet", range(3), labels=[0, 1, 2], names=["a", "b"]), "Row 3 .* label 2"),
        (lambda at: numbered(at / "test.parquet", range(1, 4)), "one class only"),
        (lambda at: [numbered(at / name / "test.parquet", range(9)) for name in "ab"], "Give --data one of them"),
        (
            lambda at: [numbered(at / f"test-{n}.parquet", range(9), names=list(n)) for n in ("ab", "ba")],
            "list different classes",
        ),
        (
            lambda at: write_parquet(at / "test.parquet", [np.eye(4, dtype=np.uint8)] * 5 + [b"cut"], [0, 1] * 3),
            "Row 6 of .*test.parquet holds no readable image",
        ),
    ],
)
def test_bad_data_is_refused_with_its_cause(tmp_path, write, message):
    write(tmp_path)
    with pytest.raises(InputError, match=message):
        open_dataset(tmp_path, pretrained=True).scored_images(SHAPE)
