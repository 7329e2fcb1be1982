"""Folders, tables, arrays and the classic sets, as people keep them."""

import gzip
import io
import os
import pickle
import shutil
import struct
import sys
import unicodedata
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from effbench.data import decoding, open_dataset
from effbench.data.source import UNSPLIT, Shape, Source
from effbench.data.splits import Splits
from effbench.errors import InputError
from effbench_methods.plain import Framing
from tests.bench.support import encode

SHAPE = Shape(4, 4, 1)
DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")


def put(root, *names):
    """Pictures that are filled with their position among the names."""
    for number, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(encode(np.full((4, 4), number, np.uint8)))
    return root


def scored(dataset):
    """Each scored picture's number and class."""
    numbers = np.load(dataset.scored_images(SHAPE).path)[:, 0, 0, 0].tolist()
    return [(number, dataset.classes[label]) for number, label in zip(numbers, dataset.scored_labels, strict=True)]


def test_what_systems_leave_in_a_folder_is_neither_a_class_nor_an_image(tmp_path):
    put(tmp_path / "train", "cat/a.jpg", "cat/b.JPG", "dog/a.Png", "dog/b.jpeg", ".ipynb_checkpoints/a.jpg")
    for name in (".DS_Store", "cat/._a.jpg", "dog/Thumbs.db", "dog/clip.mp4"):
        (tmp_path / "train" / name).write_bytes(bytes(4096))
    (tmp_path / "train" / "dog" / "loop").symlink_to(tmp_path / "train")

    dataset = open_dataset(tmp_path, False)

    assert dataset.classes == ("cat", "dog")
    assert dataset.counts["train"] + dataset.counts["test"] == 4
    assert dataset.test_labels.tolist() == dataset.training(SHAPE)[1].tolist() == [0, 1]
    assert dataset.notes[0] == "Left out 1 file(s) that are not pictures: train/dog/clip.mp4."


@pytest.mark.parametrize("pretrained", [False, True])
def test_labels_follow_the_training_names_and_an_unknown_class_is_named(tmp_path, pretrained):
    put(tmp_path, "train/a/1.png", "train/b/1.png", "train/c/1.png", "val/b/1.png", "val/c/1.png")
    assert open_dataset(tmp_path, pretrained).test_labels.tolist() == [1, 2]
    (tmp_path / "val" / "a").mkdir()
    assert open_dataset(tmp_path, pretrained).test_labels.tolist() == [1, 2]
    put(tmp_path, "val/d/1.png")
    with pytest.raises(InputError, match="validation split has images of d, which the train split lacks"):
        open_dataset(tmp_path, pretrained)


@pytest.mark.parametrize(
    ("train", "test"),
    [("Train", "TEST"), ("seg_train/seg_train", "seg_test/seg_test"), ("archive/training", "archive/val")],
)
def test_split_folders_are_found_under_their_usual_names(tmp_path, train, test):
    accented = unicodedata.normalize("NFD", "Café")
    put(tmp_path, f"{test}/{accented}/1.png", f"{test}/tea/x/1.png", f"{train}/café/1.png", f"{train}/tea/1.png")
    put(tmp_path, f"{train}/café/2.png")
    assert scored(open_dataset(tmp_path, True)) == [(0, "café"), (1, "tea")]


@pytest.mark.parametrize("classes", [("bus", "train"), ("negative test", "positive test"), ("A", "a")])
def test_a_class_may_be_called_like_a_split_or_a_letter(tmp_path, classes):
    assert open_dataset(put(tmp_path, *(f"{name}/1.png" for name in classes)), True).classes == classes


def test_a_class_that_cannot_be_tested_is_named(tmp_path):
    put(tmp_path, "cat/1.png", "cat/2.png", "dog/1.png", "dog/2.png", "dgo/1.png")
    assert "There is no test image of dgo." in open_dataset(tmp_path, False).notes


def test_an_imagenet_folder_keeps_its_order_and_leaves_out_the_unlabelled_test_images(tmp_path):
    put(tmp_path, *(f"{split}/{wnid}/1.JPEG" for split in ("val", "train") for wnid in ("n01443537", "n01440764")))
    put(tmp_path, "test/ILSVRC2012_test_00000001.JPEG")
    (tmp_path / "meta.bin").write_bytes(b"never read")
    dataset = open_dataset(tmp_path, True)
    assert scored(dataset) == [(1, "n01440764"), (0, "n01443537")]
    assert "1 picture(s) that are in no class's folder: test/ILSVRC2012" in dataset.notes[0]


@pytest.mark.parametrize("text", ["dog\r\ncat\r\n", "\ufeffdog\r\ncat\r\n", "dog\r\ncat\r\n\r\n", " Dog \ncat"])
def test_a_class_file_sets_the_order_however_it_was_saved(tmp_path, text):
    (tmp_path / "names.txt").write_bytes(text.encode())
    dataset = open_dataset(put(tmp_path / "d", "cat/1.png", "dog/1.png"), True, classes=tmp_path / "names.txt")
    assert ([name.lower() for name in dataset.classes], dataset.test_labels.tolist()) == (["dog", "cat"], [1, 0])


def test_a_class_file_names_numbered_classes_and_must_know_every_named_one(tmp_path):
    put(tmp_path / "numbered", "2/1.png", "10/1.png")
    assert scored(open_dataset(tmp_path / "numbered", True, classes=list("abcdefghijk"))) == [(1, "k"), (0, "c")]
    with pytest.raises(InputError, match="images of dog, which --classes must name"):
        open_dataset(put(tmp_path / "named", "cat/1.png", "dog/1.png"), True, classes=["cat", "wolf"])


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nimages/a.png,cat\nimages/b c.png,dog\n",
        "\ufeffsep=;\r\nMy photos;\r\n;\r\n Label ; File Name\r\ncat;images\\a.png\r\n;\r\ndog ;images\\b c.png\r\n",
        "id\timage\tclass\tsize\n1\ta.png\tcat\t1,5\n2\tb c.png\tdog\t2,5\n",
        '"images/a.png", "cat"\n"images/b c.png", "dog"',
        "url,file,species,\nhttp://a.invalid/1.png,a.png,cat,\nhttp://a.invalid/2.png,b c.png,dog,\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    put(tmp_path, "images/a.png", "images/b c.png")
    (tmp_path / "Labels.CSV").write_bytes(text.encode())
    assert scored(open_dataset(tmp_path / "Labels.CSV", True)) == [(0, "cat"), (1, "dog")]


def test_a_table_in_the_folder_gives_the_labels_unless_it_is_about_something_else(tmp_path):
    put(tmp_path, "café/1.png", "day/2.png")
    rows = unicodedata.normalize("NFD", "café/1.png,Ann\nday/2.png,Bob\n")
    for title, classes in [("author", ("café", "day")), ("label", ("Ann", "Bob"))]:
        (tmp_path / "a.csv").write_text(f"path,{title}\n{rows}", "utf-8")
        assert open_dataset(tmp_path, True).classes == classes


def test_a_table_may_give_splits_and_numbers(tmp_path):
    put(tmp_path, *(f"{number}.png" for number in range(4)))
    (tmp_path / "a.csv").write_text(
        "path,label,split\n0.png,1.0E+01,Train\n1.png,2.0,train\n2.png,10,Test\n3.png,2,test\n"
    )
    assert open_dataset(tmp_path, False).classes == ("2", "10")
    assert open_dataset(tmp_path, True).test_labels.tolist() == [10, 2]


def test_each_splits_table_finds_its_own_folder(tmp_path):
    put(tmp_path, "test/1.png", "test/2.png", "train/1.png", "train/2.png")
    for name in ("train", "test", "sample_submission"):
        (tmp_path / f"{name}.csv").write_text("image,label\n1.png,cat\n2.png,dog\n")
    assert scored(open_dataset(tmp_path, True)) == [(0, "cat"), (1, "dog")]


def test_the_frames_of_a_clip_stay_in_one_split(tmp_path):
    put(tmp_path, *(f"{number}.png" for number in range(200)))
    rows = [f"{number}.png,{'ab'[number // 100]},clip {number // 5}" for number in range(200)]
    (tmp_path / "frames.csv").write_text("\n".join(["path,label,group", *rows]))
    dataset = open_dataset(tmp_path / "frames.csv", False)

    numbers = np.array([number for number, _ in scored(dataset)])
    clips = [set(part // 5) for part in (numbers[:20], numbers[20:], dataset.training(SHAPE)[0][:, 0, 0, 0])]

    assert dataset.counts == {"train": 160, "validation": 20, "test": 20}
    assert [len(part) for part in clips] == [4, 4, 32]
    assert len(set.union(*clips)) == 40


def test_copies_of_a_file_stay_in_one_split(tmp_path):
    put(tmp_path, *(f"{'ab'[number % 2]}/{number}.png" for number in range(40)))
    for path in list(tmp_path.glob("*/*")):
        shutil.copy(path, path.with_stem(f"{path.stem} copy"))
    dataset = open_dataset(tmp_path, False)
    assert not {number for number, _ in scored(dataset)} & set(dataset.training(SHAPE)[0][:, 0, 0, 0].tolist())


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12)), min_size=8, max_size=120), st.booleans())
def test_made_splits_share_no_image_or_group_and_leave_every_class_to_training(rows, grouped):
    labels, groups = np.array(rows).T
    ties = {UNSPLIT: groups.tolist()} if grouped else {}
    source = Source(fingerprint="", labels={}, contents=list, place=str, groups=ties)
    try:
        splits = Splits(source, {UNSPLIT: labels}, False, True)
    except InputError:
        assert grouped
        return
    parts = [
        splits.train.chosen,
        splits.test.chosen,
        *([] if splits.validation_in_test else [splits.validation.chosen]),
    ]

    assert (np.sum(parts, axis=0) == 1).all()
    assert set(labels[parts[0]]) == set(labels)
    if grouped:
        assert sum(len(set(groups[part])) for part in parts) == len(set(groups))
    else:
        assert set(labels[parts[1]]) == set(np.flatnonzero(np.bincount(labels) > 1))


def test_near_duplicates_across_splits_are_reported_again_on_a_later_run(tmp_path):
    rng = np.random.default_rng(0)
    scenes = [Image.fromarray(rng.integers(256, size=(5, 5, 3), dtype=np.uint8)).resize((200, 200)) for _ in range(60)]
    scenes[59] = scenes[7].crop((3, 2, 200, 200)).point(lambda value: value + 10)
    for number, scene in enumerate(scenes):
        folder = tmp_path / ("train", "train", "val", "test")[number // 15] / "ab"[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        scene.save(folder / f"{number}.jpg")
    open_dataset(tmp_path, False).training(Shape(32, 32, 3))

    (note,) = open_dataset(tmp_path, False).notes

    assert note.startswith("1 of 15 test images are near-duplicates of training images")
    assert note.endswith(f"test/b/59.jpg is like {tmp_path}/train/b/7.jpg.")


def test_the_fingerprint_follows_content_labels_and_framing_but_not_the_place(tmp_path):
    first = open_dataset(put(tmp_path / "a", "cat/1.png", "dog/1.png"), True)
    assert open_dataset(shutil.copytree(tmp_path / "a", tmp_path / "b"), True).fingerprint == first.fingerprint
    (tmp_path / "b" / "dog").rename(tmp_path / "b" / "wolf")
    stamp = (tmp_path / "a" / "cat" / "1.png").stat()
    put(tmp_path / "a", "dog/1.png", "cat/1.png")
    os.utime(tmp_path / "a" / "cat" / "1.png", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    others = [first.framed(Framing(crop_share=0.9)), *(open_dataset(tmp_path / name, True) for name in "ab")]
    assert len({dataset.fingerprint for dataset in [first, *others]}) == 4


def test_file_names_among_arrays_are_not_classes(tmp_path):
    names = [f"{number}.png" for number in range(10)]
    np.savez(tmp_path / "a.npz", images=np.zeros((10, 4, 4), np.uint8), labels=[0, 1] * 5, file_names=names)
    assert open_dataset(tmp_path / "a.npz", True).classes == ("0", "1")


def test_arrays_of_something_else_leave_a_picture_folder_usable(tmp_path):
    np.savez(put(tmp_path, "cat/1.png", "dog/1.png") / "embeddings.npz", vectors=np.zeros(3))
    assert scored(open_dataset(tmp_path, True)) == [(0, "cat"), (1, "dog")]


def test_a_class_file_names_numbers_that_are_padded_with_zeros(tmp_path):
    dataset = open_dataset(put(tmp_path, "00000/1.png", "00001/1.png"), True, classes=["stop", "go"])
    assert scored(dataset) == [(0, "stop"), (1, "go")]


def test_a_changed_folder_replaces_its_decoded_copy(tmp_path):
    old = open_dataset(put(tmp_path, "cat/1.png", "dog/1.png"), True).scored_images(SHAPE).path
    assert scored(open_dataset(put(tmp_path, "dog/1.png", "cat/1.png"), True)) == [(1, "cat"), (0, "dog")]
    assert not old.exists()


def test_counts_and_sizes_need_no_decoding_and_a_data_set_can_be_sent_to_another_process(tmp_path, monkeypatch):
    dataset = open_dataset(put(tmp_path, *(f"{'ab'[number % 2]}/{number}.png" for number in range(40))), False)
    with monkeypatch.context() as patch:
        patch.setattr(decoding, "to_array", lambda *_: pytest.fail("decoded"))
        assert (dataset.usual_size, dataset.undecoded_bytes(SHAPE)) == (SHAPE, 40 * 16)
    sent = pickle.dumps(dataset)
    assert len(pickle.loads(sent).training(SHAPE)[0]) == dataset.counts["train"] == 32
    assert dataset.undecoded_bytes(SHAPE) == 0
    put(tmp_path, "a/new.png")
    with pytest.raises(InputError, match="has changed since the run began"):
        pickle.loads(sent).validation(SHAPE)


PIXELS = np.random.default_rng(0).integers(256, size=(6, 5, 7, 3), dtype=np.uint8)
LABELS = np.array([0, 1, 2, 0, 1, 2])


@pytest.mark.parametrize(
    "arrays",
    [
        {"images": PIXELS, "labels": LABELS},
        {"X": PIXELS.transpose(0, 3, 1, 2) / 255, "y": np.eye(3)[LABELS]},
        {"x_train": PIXELS[::-1], "y_train": LABELS[::-1], "x_test": PIXELS.astype(int), "y_test": LABELS[:, None]},
        {"arr_0": np.asfortranarray(PIXELS), "arr_1": np.array([b"a", b"b", b"c"])[LABELS]},
        {"test_images": PIXELS * np.uint16(257), "test_labels": LABELS, "class_names": np.array(list("cba"))},
    ],
)
def test_arrays_read_the_same_in_any_layout_and_scale(tmp_path, arrays):
    np.savez_compressed(tmp_path / "a.npz", **arrays)
    dataset = open_dataset(tmp_path / "a.npz", True)
    np.testing.assert_array_equal(np.load(dataset.scored_images(dataset.shape).path), PIXELS)
    np.testing.assert_array_equal(dataset.test_labels, LABELS)


class Python2Pickler(pickle._Pickler):
    """Writes bytes as Python 2 wrote its strings, which is how CIFAR was published."""

    def save_string(self, value):
        self.write(pickle.BINSTRING + struct.pack("<i", len(value)) + value)

    dispatch = pickle._Pickler.dispatch | {bytes: save_string}


def write_cifar(root, classes):
    planes = np.random.default_rng(0).integers(256, size=(4, 3072), dtype=np.uint8)
    fine, names = (
        (b"fine_", ["train", "test", "meta"])
        if classes == 100
        else (b"", ["data_batch_1", "test_batch", "batches.meta"])
    )
    batch = {b"data": planes, fine + b"labels": [0, 9, 0, 9], b"coarse_labels": [1] * 4}
    meta = {fine + b"label_names": [b"class %d" % number for number in range(classes)]}
    folder = Path(root, "cifar-100-python" if fine else "cifar-10-batches-py")
    folder.mkdir(parents=True)
    for name, fields in zip(names, [batch, batch, meta], strict=True):
        Python2Pickler(content := io.BytesIO(), 2).dump(fields)
        (folder / name).write_bytes(content.getvalue())
    return planes.reshape(4, 3, 32, 32).transpose(0, 2, 3, 1)


@pytest.mark.parametrize("classes", [10, 100])
def test_cifar_is_fetched_by_name_once(monkeypatch, classes):
    fetched = []
    stand_in = {f"CIFAR{classes}": lambda root, download: fetched.append(write_cifar(root, classes))}
    monkeypatch.setitem(sys.modules, "torchvision", SimpleNamespace(datasets=SimpleNamespace(**stand_in)))

    dataset, _ = (open_dataset(name, True) for name in (f"cifar{classes}", f"CIFAR-{classes}"))

    assert (len(fetched), len(dataset.classes), dataset.classes[dataset.test_labels[1]]) == (1, classes, "class 9")
    np.testing.assert_array_equal(np.load(dataset.scored_images(dataset.shape).path), fetched[0])


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_mnist_is_read_from_torchvisions_folder(tmp_path, suffix):
    (folder := tmp_path / "MNIST" / "raw").mkdir(parents=True)
    for kind, values in [("images-idx3", PIXELS[..., 0]), ("labels-idx1", LABELS.astype(np.uint8))]:
        content = struct.pack(f">3sB{values.ndim}I", b"\0\0\x08", values.ndim, *values.shape) + values.tobytes()
        (folder / f"t10k-{kind}-ubyte{suffix}").write_bytes(gzip.compress(content) if suffix else content)
    dataset = open_dataset(tmp_path, True)
    np.testing.assert_array_equal(np.load(dataset.scored_images(dataset.shape).path), PIXELS[..., :1])


@pytest.mark.skipif(not DEBIAN_FASHION.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_the_published_fashion_mnist_is_read():
    dataset = open_dataset(DEBIAN_FASHION, False)
    assert dataset.counts == {"train": 58_000, "validation": 2000, "test": 10_000}
    assert (dataset.classes, dataset.shape) == (open_dataset(None, False).classes, (28, 28, 1))


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("made by the file",)


def test_no_data_file_can_run_code(tmp_path):
    write_cifar(tmp_path / "cifar", 10)
    (tmp_path / "cifar" / "cifar-10-batches-py" / "test_batch").write_bytes(pickle.dumps(MakesFolder()))
    np.savez(tmp_path / "a.npz", images=PIXELS, labels=np.array([MakesFolder()] * 6))
    for name in ("cifar", "a.npz"):
        with pytest.raises(InputError, match="could run code"):
            open_dataset(tmp_path / name, True)
    assert not Path("made by the file").exists()


def table(text, encoding="utf-8"):
    def write(at):
        (put(at, "1.png", "2.png") / "a.csv").write_text(text, encoding)
        return at / "a.csv"

    return write


def npz(**arrays):
    return lambda at: np.savez(at / "a.npz", **arrays) or at


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda at: at, "holds no pictures"),
        (lambda at: at / "gone", "does not exist. Name a folder or a file, or one of .*cifar10"),
        (lambda at: "imagenet", "ImageNet cannot be downloaded"),
        (lambda at: put(at, "a.xlsx") / "a.xlsx", "save a workbook as CSV"),
        (lambda at: put(at, "cat/1.png", "cat/2.png"), r"one class only \(cat\)"),
        (lambda at: put(at, "cat/x/1.png", "cat/y/2.png"), r"one class only \(cat\)"),
        (lambda at: put(at, "1.png", "2.png"), "have no classes"),
        (lambda at: put(at, "train/1.png", "test/2.png"), "have no classes"),
        (lambda at: put(at, "train/x/1.png", "bus/2.png"), "a split or a class"),
        (lambda at: put(at, "cat/1.png", "dog/1.png"), "No class has two images"),
        (table("path,label\n1.png,cat\n3.png,dog"), "Line 3 .* names '3.png', which is no file"),
        (lambda at: put(at, "train/a/1.png", "train/b/1.png", "val/1.png"), "val have no classes"),
        (table("path,label\n1.png,0\n2.png,#N/A"), "Line 3 .* has no label"),
        (table("path,label\n1.png,cat\n2.png,"), "Line 3 .* has no label"),
        (table("path,label\n1.png,cat\n2.png,dog, small"), "Line 3 .* more cells than the header"),
        (table("path,label\n1.png,cat\n1.png,dog"), "Lines 2 and 3 .* two labels"),
        (table("path,width,kind\n1.png,4,cat"), "needs a column named label"),
        (table("path,label\n1.png,caté", "cp1252"), "not UTF-8"),
        (table("path,label,split\n1.png,cat,holdout"), "Line 2 .* the split 'holdout'"),
        (
            table("path,label,split,group\n1.png,cat,train,x\n2.png,dog,train,\n2.png,dog,test,x"),
            "x have images in more than one split",
        ),
        (npz(features=PIXELS), "needs arrays named like images and labels"),
        (npz(x=PIXELS, y=LABELS[:5]), "a value for each of 6 images"),
        (npz(x=PIXELS.reshape(6, -1), y=LABELS), "N x H x W"),
        (npz(x=PIXELS / 128 - 1, y=LABELS), "before they are normalised"),
    ],
)
def test_bad_data_is_refused_with_its_cause(tmp_path, write, message):
    with pytest.raises(InputError, match=message):
        open_dataset(write(tmp_path), False).scored_images(SHAPE)
