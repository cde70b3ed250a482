import shutil
import unicodedata
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.making import class_folders, picture, split_folders
from timm_sattn import SattnError
from timm_sattn.data.dataset import Dataset, class_order, targets_of
from timm_sattn.data.images import Sample
from timm_sattn.data.sources import open_dataset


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
    "names", [("train", "val", "test"), ("Train", "VALID", "Test"), ("TRAIN", "validation", "test")]
)
def test_split_names(tmp_path, names):
    for count, name in enumerate(names, 1):
        class_folders(tmp_path / name, ["a", "b"], count)
    dataset = open_dataset(tmp_path).for_training()
    assert (len(dataset.train), len(dataset.val), len(dataset.test), dataset.held_out) == (
        2,
        4,
        6,
        False,
    )


def test_train_can_be_a_class(tmp_path):
    assert open_dataset(class_folders(tmp_path, ["bus", "train"], 1)).classes == ["bus", "train"]


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        (["train/a", "val/a", "valid/a"], "two folders for one split"),
        (["train/steam", "bus"], "may be a split or a class"),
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
        open_dataset(tmp_path).for_training()


def test_a_class_missing_from_a_split_shifts_no_label(tmp_path):
    root = split_folders(tmp_path, ["a", "b", "c"])
    shutil.rmtree(root / "test/a")
    for file in (root / "val/b").iterdir():
        file.unlink()
    dataset = open_dataset(root).for_training()
    assert targets_of(dataset.test, dataset.classes).tolist() == [1] * 5 + [2] * 5
    assert targets_of(dataset.val, dataset.classes).tolist() == [0] * 3 + [2] * 3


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


@given(st.lists(st.integers(1, 60), min_size=2, max_size=6), st.randoms())
def test_the_held_out_part_is_stratified_and_always_the_same(sizes, chance):
    samples = [
        Sample(np.zeros(1), f"{c}/{i}", str(c)) for c, n in enumerate(sizes) for i in range(n)
    ]
    first, second = (
        Dataset.of("x", {"train": chance.sample(samples, len(samples))}).for_training()
        for _ in "12"
    )
    assert first.val == second.val
    assert Counter([*first.train, *first.val]) == Counter(samples)
    held = Counter(sample.label for sample in first.val)
    for label, size in enumerate(sizes):
        assert min(1, size - 1) <= held[str(label)] < min(size, size / 10 + 1)
