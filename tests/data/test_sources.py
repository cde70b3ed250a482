"""The public data sets, by path and by name."""

import os
import pickle
import urllib.error

import numpy as np
import pytest
from PIL import Image
from torchvision import datasets

from timm_sattn import SattnError
from timm_sattn.data import public
from timm_sattn.data.credits import credit_of
from timm_sattn.data.images import read_image
from timm_sattn.data.sources import open_dataset


def write_cifar(root, name):
    """The official files, with three images each."""
    ten = name == "cifar10"
    folder = root / ("cifar-10-batches-py" if ten else "cifar-100-python")
    folder.mkdir(parents=True)
    prefix, chance = "" if ten else "fine_", np.random.default_rng(0)
    files = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"] if ten else ["train", "test"]
    for file in files:
        batch = {"data": chance.integers(0, 256, (3, 3072), np.uint8), f"{prefix}labels": [0, 1, 1]}
        (folder / file).write_bytes(pickle.dumps(batch, protocol=2))
    meta = {f"{prefix}label_names": ["ant", "bee"]}
    (folder / ("batches.meta" if ten else "meta")).write_bytes(pickle.dumps(meta, protocol=2))
    return folder


@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_cifar_archives_read_as_torchvision_reads_them(tmp_path, monkeypatch, name):
    folder = write_cifar(tmp_path, name)
    monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *_: True)
    for place in (tmp_path, folder):
        dataset = open_dataset(place)
        for samples, train in ((dataset.train, True), (dataset.test, False)):
            theirs = getattr(datasets, name.upper())(tmp_path, train)
            expected = {(image.tobytes(), theirs.classes[label]) for image, label in theirs}
            assert {(read_image(s).tobytes(), s.label) for s in samples} == expected
        assert (dataset.name, dataset.known) == (name, True)


def test_a_cifar_batch_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (write_cifar(tmp_path, "cifar10") / "data_batch_1").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(SattnError, match="not a CIFAR batch"):
        open_dataset(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_name_is_downloaded_once_and_a_failure_names_the_remedy(tmp_path, monkeypatch):
    def offline(root, download):
        raise urllib.error.URLError("no route")

    monkeypatch.setenv("TIMM_SATTN_CACHE", str(tmp_path))
    monkeypatch.setitem(public._DOWNLOADS, "cifar10", offline)
    with pytest.raises(SattnError, match=r"Could not download cifar10 .* give the path"):
        open_dataset("cifar10")
    monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *_: True)
    with monkeypatch.context() as online:
        online.setitem(
            public._DOWNLOADS, "cifar10", lambda root, download: write_cifar(root, "cifar10")
        )
        open_dataset("cifar10")
    assert len(open_dataset("cifar10").train) == 15


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(SattnError, match="Did you mean 'cifar10'"):
        open_dataset("CIFAR-10")


def test_digits():
    dataset = open_dataset("digits")
    assert (len(dataset.train), len(dataset.test), dataset.classes) == (
        1438,
        359,
        list("0123456789"),
    )


@pytest.mark.parametrize("level", ["variant", "family", "manufacturer"])
def test_aircraft_reads_as_torchvision_reads_it_less_the_banner(sample, level):
    root = sample("aircraft-sample")
    dataset = open_dataset(root, level=level)
    for split, samples in dataset.splits.items():
        theirs = datasets.FGVCAircraft(root, split, level)
        expected = {
            (f, theirs.classes[n]) for f, n in zip(theirs._image_files, theirs._labels, strict=True)
        }
        assert {(str(s.source), s.label) for s in samples} == expected
    whole = np.asarray(Image.open(dataset.test[0].source).convert("RGB"))
    assert np.array_equal(read_image(dataset.test[0]), whole[:-20])
    assert (credit_of(dataset.name).title, credit_of(dataset.name).metric) == (
        "Aircraft-20",
        "mean_per_class",
    )


def test_the_whole_aircraft_annotations(sample):
    root = next(sample("aircraft-annotations").parent.rglob("images_variant_train.txt")).parent
    dataset = open_dataset(root)
    assert [len(samples) for samples in dataset.splits.values()] == [3334, 3333, 3333]
    assert (dataset.name, len(dataset.classes), "F/A-18" in dataset.classes) == (
        "aircraft",
        100,
        True,
    )
    assert [
        len(open_dataset(root, level=level).classes) for level in ("family", "manufacturer")
    ] == [
        70,
        30,
    ]


@pytest.mark.parametrize("fault", ["download", "unpacking", "marked complete"])
def test_an_interrupted_aircraft_download_is_mended_by_the_next_call(tmp_path, monkeypatch, fault):
    def download(root, download):
        """Like torchvision, it trusts whatever it finds."""
        folder, archive = root / "fgvc-aircraft-2013b/data", root / "fgvc-aircraft-2013b.tar.gz"
        if folder.exists():
            return
        if archive.exists():
            raise EOFError
        (folder / "images").mkdir(parents=True)
        for split in ("train", "val", "test"):
            Image.new("RGB", (40, 40)).save(folder / f"images/{split}.jpg")
            for level in ("variant", "family", "manufacturer"):
                (folder / f"images_{level}_{split}.txt").write_text(f"{split} A320")

    monkeypatch.setenv("TIMM_SATTN_CACHE", str(tmp_path))
    monkeypatch.setitem(public._DOWNLOADS, "aircraft", download)
    root = tmp_path / "aircraft"
    root.mkdir()
    if fault != "download":
        download(root, True)
        (root / "fgvc-aircraft-2013b/data/images/test.jpg").unlink()
    (root / (".complete" if fault == "marked complete" else "fgvc-aircraft-2013b.tar.gz")).touch()
    assert [read_image(s).size for s in open_dataset("aircraft").samples] == [(40, 20)] * 3
