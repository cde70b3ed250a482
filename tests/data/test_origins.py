import io
import json
import shutil
import tarfile
import zipfile

import datasets
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import timm_sattn
from tests.making import COLOURS, picture, split_of, train_tiny, write_table
from timm_sattn import SattnError
from timm_sattn.data.sources import open_dataset

NAMES = ["red", "grün", "blue"]  # Not in our order.


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Unsplit class folders, with images of many shapes."""
    root = tmp_path_factory.mktemp("origins") / "photos"
    for number, name in enumerate(NAMES):
        (root / name).mkdir(parents=True)
        for index in range(12):
            size = 32 + index * number, 48 - index
            picture([number, index], size, COLOURS[number]).save(root / name / f"{index}.png")
    return root


def listing(photos):
    files = sorted(photos.glob("*/*"), key=lambda file: file.name)
    return files, [file.parent.name for file in files]


def as_hub_stores_it(photos):
    files, labels = listing(photos)
    kinds = {"img": datasets.Image(), "kind": datasets.ClassLabel(names=NAMES)}
    images = [{"bytes": file.read_bytes(), "path": file.name} for file in files]
    return datasets.Dataset.from_dict({"img": images, "kind": labels}, datasets.Features(kinds))


def kaggle(photos, root):
    files, labels = listing(photos)
    (root / "train_images").mkdir(parents=True)
    for number, file in enumerate(files):
        shutil.copy(file, root / "train_images" / f"{number:04}.png")
    rows = [(number, label, "x") for number, label in enumerate(labels)]
    write_table(root / "sample_submission.csv", "id,breed", [])
    return write_table(root / "train.csv", "id,breed,note", rows)


def parquet(photos, file):
    as_hub_stores_it(photos).to_parquet(file)
    return file


def packed(folder, scratch, kind):
    return shutil.make_archive(scratch / "set", kind, folder.parent, folder.name)


ORIGINS = {
    "kaggle": lambda p, t: (kaggle(p, t), {"images": t / "train_images", "label_column": "breed"}),
    "kaggle zip": lambda p, t: (
        packed(kaggle(p, t / "k").parent, t, "zip"),
        {"label_column": "breed"},
    ),
    "parquet": lambda p, t: (parquet(p, t / "set.parquet"), {}),
    "zip": lambda p, t: (packed(p, t, "zip"), {}),
    "tar": lambda p, t: (packed(p, t, "gztar"), {}),
    "zstd": lambda p, t: (packed(p, t, "zstdtar"), {}),
    "frame": lambda p, t: (pd.DataFrame(dict(zip(("path", "label"), listing(p), strict=True))), {}),
    "dataset": lambda p, t: (as_hub_stores_it(p).shuffle(0), {}),
    "opened": lambda p, t: (([*map(Image.open, listing(p)[0])], listing(p)[1]), {}),
    "arrays": lambda p, t: (([np.array(Image.open(f)) for f in listing(p)[0]], listing(p)[1]), {}),
}


@pytest.fixture(scope="module")
def from_folders(photos):
    return train_tiny(photos, photos.parent / "run", {"epochs": 1})


@pytest.mark.parametrize("origin", ORIGINS)
def test_each_gives_the_weights_that_folders_give(origin, photos, from_folders, tmp_path):
    data, options = ORIGINS[origin](photos, tmp_path)
    run = train_tiny(data, tmp_path / "run", {"epochs": 1}, **options)
    ours, theirs = ((one.model / "model.safetensors").read_bytes() for one in (run, from_folders))
    assert ours == theirs
    assert run.labels == ["blue", "grün", "red"]
    assert tmp_path.name not in (run.model / "config.json").read_text()
    assert timm_sattn.evaluate(run.model, data) == run.scores  # It remembers the options.


def test_a_hub_folder_has_splits_and_withheld_labels(photos, tmp_path, monkeypatch):
    monkeypatch.setattr("timm_sattn.data.arrow.MEMORY_BYTES", 30_000)
    whole = as_hub_stores_it(photos)
    whole.select(range(15)).to_parquet(tmp_path / "data/train-00000-of-00002.parquet")
    whole.select(range(15, 27)).to_parquet(tmp_path / "data/train-00001-of-00002.parquet")
    whole.select(range(27, 33)).to_parquet(tmp_path / "data/validation-00000-of-00001.parquet")
    secret = whole.select(range(33, 36)).map(lambda _: {"kind": -1})
    secret.to_parquet(tmp_path / "data/test-00000-of-00001.parquet")
    split = split_of(tmp_path)
    assert [len(part) for part in (split.train, split.val, split.test, split.ignored)] == [
        27,
        6,
        0,
        3,
    ]
    assert {s.id for s in split.samples} < {s.id for s in split_of(photos).samples}
    assert {type(s.source).__name__[-4:] for s in split.samples} == {"ytes", "Path"}
    monkeypatch.setattr(datasets, "load_dataset", lambda name: {"train": whole, name: secret})
    assert len(open_dataset("hf-datasets:alice/photos").train) == 36


def test_lists_of_classes_are_several_labels(photos):
    files = [str(file) for file in listing(photos)[0][:3]]
    kinds = {
        "file": datasets.Value("string"),
        "tags": datasets.List(datasets.ClassLabel(names=NAMES)),
    }
    rows = {"file": files, "tags": [[0, 2], [], [1]]}
    for data in (
        datasets.Dataset.from_dict(rows, datasets.Features(kinds)),
        (files, [["red", "blue"], [], ["grün"]]),
    ):
        dataset = open_dataset(data)
        assert [dataset.task.shown(s.label) for s in dataset.train] == ["", "blue, red", "grün"]


def test_numbers_are_labels_as_a_csv_would_hold_them():
    images = np.zeros((3, 8, 8), np.uint8)
    assert open_dataset((images, np.array([10.0, 2, 2]))).classes == ["2", "10"]
    frame = pd.DataFrame({"pixels": list(images), "target": [1, 0, 1], "group": [7, None, 8]})
    assert [s.group for s in open_dataset(frame).train] == ["", "7", "8"]


def test_other_columns_are_named_and_flags_settle_them(tmp_path):
    rows = [("1", "a.png", "x", "train", "test"), ("2", "b.png", "y", "test", "train")]
    file = write_table(tmp_path / "list.csv", "id,photo,label,old,new", rows)
    with pytest.raises(SattnError, match="Choose one with --split-column"):
        open_dataset(file)
    dataset = open_dataset(file, path_column="photo", split_column="new")
    assert [s.name for s in dataset.samples] == ["b.png", "a.png"]
    assert "'new': split; 'id', 'old': not used" in dataset.summary()


def test_an_id_means_one_file(photos, tmp_path):
    file = write_table(tmp_path / "list.csv", "id,label", [(n, n % 2) for n in range(5)])
    with pytest.raises(SattnError, match="Name their folder with --images"):
        open_dataset(file)
    with pytest.raises(SattnError, match=r"'0' may be any of blue.0.png, grün.0.png"):
        open_dataset(file, images=photos)
    assert open_dataset(file, images=photos / "red").train[0].source == photos / "red/0.png"


def test_another_table_does_not_get_the_remembered_folder(photos, tmp_path):
    table = kaggle(photos, tmp_path)
    options = {"images": "train_images", "label_column": "breed"}
    run = train_tiny(table, tmp_path / "run", {"epochs": 1}, **options)
    assert json.dumps(run.data.options).count("train_images") == 1
    with pytest.raises(SattnError, match="--images"):
        timm_sattn.evaluate(run.model, shutil.copy(table, tmp_path / "test.csv"))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (([b"a"], ["x", "y"]), "1 images and 2 labels"),
        (([np.zeros((4, 4))], ["x"]), "an array of float64"),
        (([b"a", b"b"], np.eye(2)), "no matrix"),
        (([b"a", b"b"], ["x", None]), "row 1 has no label"),
        (pd.DataFrame({"a": [1]}), "--path-column"),
        (pd.DataFrame({"path": [], "label": []}), "lists no images"),
        (3, "no data set"),
        ("hf-datasets:photos", "OWNER/NAME"),
    ],
)
def test_bad_data_names_its_cause(data, cause):
    with pytest.raises(SattnError, match=cause):
        open_dataset(data)


def tar_with(file, **fields):
    with tarfile.open(file, "w") as archive:
        member = tarfile.TarInfo()
        for key, value in fields.items():
            setattr(member, key, value)
        archive.addfile(member, io.BytesIO(bytes(member.size)))
    return file


def test_an_archive_stays_in_the_cache_and_within_its_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("TIMM_SATTN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("timm_sattn.data.archives._ANY_ARCHIVE", 1000)
    with zipfile.ZipFile(tmp_path / "zeros.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/b.png", bytes(10**6))
    (tmp_path / "cut.zip").write_bytes((tmp_path / "zeros.zip").read_bytes()[:200])
    with zipfile.ZipFile(
        garbled := tmp_path / "garbled.zip", "w", zipfile.ZIP_ZSTANDARD
    ) as archive:
        archive.writestr("a/b.png", bytes(100))
    garbled.write_bytes(garbled.read_bytes().replace(b"\x28\xb5\x2f\xfd", bytes(4)))
    causes = {
        garbled: "cannot be unpacked",
        tmp_path / "zeros.zip": "more than its limit",
        tmp_path / "cut.zip": "cannot be unpacked",
        tar_with(tmp_path / "up.tar", name="../../../up.png", size=1): "lies outside",
        tar_with(
            tmp_path / "link.tar", name="a", type=tarfile.SYMTYPE, linkname=str(tmp_path)
        ): "cannot be unpacked",
    }
    for file, cause in causes.items():
        with pytest.raises(SattnError, match=cause):
            open_dataset(file)
    left = {path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".lock"}
    assert left == set(causes)


def zip_with_undeclared_names(file, encoding):
    raw = "grün".encode(encoding)
    stand_in = "x" * len(raw)
    with zipfile.ZipFile(file, "w") as archive:
        for name in (f"{stand_in}/a.png", "red/b.png"):
            with archive.open(zipfile.ZipInfo(name), "w") as stream:
                picture(0).save(stream, "PNG")
    content = bytearray(file.read_bytes().replace(stand_in.encode(), raw))
    for signature, flags in ((b"PK\3\4", 7), (b"PK\1\2", 9)):
        content[content.index(signature) + flags] = 0
    file.write_bytes(content)
    return file


def test_undeclared_names_in_a_zip_are_utf_8_or_refused(tmp_path):
    mac = zip_with_undeclared_names(tmp_path / "mac.zip", "utf-8")
    assert list(open_dataset(mac).classes) == ["grün", "red"]
    with pytest.raises(SattnError, match="not UTF-8"):
        open_dataset(zip_with_undeclared_names(tmp_path / "dos.zip", "cp850"))


def test_an_archive_keeps_its_splits_and_names_files_as_it_does(data, tmp_path):
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        archive.writestr("__MACOSX/._x", "")
        for file in data.glob("*/*/*"):
            archive.write(file, "\\".join(("all", "colours", *file.parts[-3:])))
    dataset = open_dataset(tmp_path / "set.zip")
    assert [str(s) for s in dataset.test] == [s.name for s in open_dataset(data).test]
    assert dataset.name == "set"
