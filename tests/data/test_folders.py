import shutil
import unicodedata
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import timm_sattn
from tests.making import class_folders, picture, split_folders, train_tiny
from timm_sattn import SattnError
from timm_sattn.data.folders import find_images
from timm_sattn.data.sources import open_dataset
from timm_sattn.tasks.labels import class_order


def counts(dataset):
    return {split: Counter(s.label for s in samples) for split, samples in dataset.splits.items()}


def test_litter_changes_nothing(tmp_path, data):
    root = shutil.copytree(data, tmp_path / "data")
    for folder in (root, root / "train", root / "train/red"):
        for name in (
            ".ipynb_checkpoints/a.png",
            "__MACOSX/red/a.png",
            "._a.jpg",
            ".DS_Store",
            "Thumbs.db",
        ):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(b"litter")
    (root / "train/red/notes.txt").touch()
    dataset = open_dataset(root)
    assert counts(dataset) == counts(open_dataset(data))
    assert "Ignored 1: train/red/notes.txt" in dataset.summary()


@pytest.mark.parametrize(
    "names",
    [
        ("train", "val", "test"),
        ("Train", "VALID", "Test"),
        ("TRAIN", "validation", "test"),
        ("seg_train", "seg_val", "seg_test"),
        ("Train_set", "valid images", "TestData"),
        ("trainset", "valset", "testset"),
        ("train2019", "val2019", "test2019"),
        ("seg_train/seg_train", "seg_val/seg_val", "seg_test/seg_test"),
    ],
)
def test_split_names(tmp_path, names):
    for count, name in enumerate(names, 1):
        class_folders(tmp_path / name, ["a", "b"], count)
    dataset = open_dataset(tmp_path)
    assert dataset.classes == ["a", "b"]
    assert (len(dataset.train), len(dataset.val), len(dataset.test), dataset.held_out) == (
        2,
        4,
        6,
        False,
    )


@pytest.mark.parametrize("labels", [["bus", "train"], ["bullet_train", "steam train", "test_tube"]])
def test_train_can_be_a_class(tmp_path, labels):
    assert open_dataset(class_folders(tmp_path, labels, 1)).classes == labels


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        (["train/a", "val/a", "valid/a"], "two folders for one split"),
        (["train/steam", "bus"], "may be a split or a class"),
        (["train_images", "test_images", "extra"], "may be a split or a class"),
        (["only"], "one class"),
        (["train/a", "train/b", "test/c"], "'c' have validation or test images but no training"),
        ([""], "no images in class folders"),
    ],
)
def test_unclear_layouts_are_errors(tmp_path, folders, cause):
    for folder in folders:
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        picture(0).save(tmp_path / folder / "a.png")
    with pytest.raises(SattnError, match=cause):
        open_dataset(tmp_path).require_trainable()


def test_a_class_missing_from_a_split_shifts_no_label(tmp_path):
    root = split_folders(tmp_path, ["a", "b", "c"])
    shutil.rmtree(root / "test/a")
    for file in (root / "val/b").iterdir():
        file.unlink()
    dataset = open_dataset(root)
    test, val = (
        dataset.task.targets([s.label for s in split], dataset.classes).tolist()
        for split in (dataset.test, dataset.val)
    )
    assert (test, val) == ([1] * 5 + [2] * 5, [0] * 3 + [2] * 3)


def test_the_order_of_classes():
    order = ["1", "2", "10", "a", "B", "café", "F/A-18", "犬"]
    assert class_order(reversed(order)) == order


@given(st.lists(st.text(max_size=6), max_size=8), st.randoms())
def test_the_order_does_not_depend_on_the_listing(labels, chance):
    assert class_order(labels) == class_order(chance.sample(labels, len(labels)))


def test_nfc_and_nfd_are_one_class(tmp_path):
    for split, form in (("train", "NFD"), ("test", "NFC")):
        class_folders(tmp_path / split, [unicodedata.normalize(form, "café"), "tea"], 2)
    assert (
        counts(open_dataset(tmp_path))["train"]
        == counts(open_dataset(tmp_path))["test"]
        == {"café": 2, "tea": 2}
    )


def test_subfolders_links_and_spaces(tmp_path):
    root = class_folders(tmp_path / "my data", ["big cat", "big cat/day 2"], 2)
    (root / "dog").symlink_to(class_folders(tmp_path / "elsewhere", ["x"], 3) / "x")
    (root / "big cat/loop").symlink_to(root)
    assert counts(open_dataset(root)) == {"train": {"big cat": 4, "dog": 3}}


def test_our_own_outputs_are_never_data(tmp_path):
    root = class_folders(tmp_path / "data")
    first = train_tiny(root, root / "run")
    timm_sattn.prepare(root, root / "prepared")
    timm_sattn.explain(root / "red/0.png", first.model, root / "red/map.png")
    timm_sattn.explain(root / "red/0.png", first.model, root / "maps/map.png")
    timm_sattn.compare(first.folder, root / "red/report.html")
    again = train_tiny(root, tmp_path / "again")
    assert (again.labels, again.data.content) == (first.labels, first.data.content)


def test_files_with_odd_suffixes_are_read_or_named(tmp_path, capsys):
    for name, form in {"a": "PNG", "b.tga": "TGA", "c.2024": "JPEG", "d.NEF": "TIFF"}.items():
        picture(0).save(tmp_path / name, form)
    (tmp_path / "LICENSE").write_text("Free to use.")
    assert [file.name for file in find_images(tmp_path)] == ["a", "b.tga", "c.2024"]
    assert f"Ignored 2 in {tmp_path}: LICENSE, d.NEF" in capsys.readouterr().err


def test_folders_nested_past_the_limit_are_refused(tmp_path):
    class_folders(tmp_path, ["a", "b" + "/x" * 110], 1)
    with pytest.raises(SattnError, match="more than 100 deep"):
        open_dataset(tmp_path)
