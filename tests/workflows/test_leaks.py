"""No score that is reported as unseen holds an image that the model or an ancestor learnt from."""

import json
import random
import shutil

import pytest
from PIL import Image

import timm_sattn
from tests.making import (
    class_folders,
    picture,
    split_folders,
    split_of,
    train_more,
    train_tiny,
    write_table,
)
from timm_sattn import SattnError
from timm_sattn.inference import scoring
from timm_sattn.training.loop import Trainer


@pytest.fixture
def spy(monkeypatch):
    """The names of the images that were last trained on, and last scored."""
    fit, score, names = Trainer.fit, scoring.logits_of, {}

    def watched_fit(self, on_epoch):
        names["train"] = {sample.name for sample in self.train.samples}
        return fit(self, on_epoch)

    def watched_score(classifier, samples):
        names["scored"] = {sample.name for sample in samples}
        return score(classifier, samples)

    monkeypatch.setattr(Trainer, "fit", watched_fit)
    monkeypatch.setattr(scoring, "logits_of", watched_score)
    return names


class Album:
    """A table of photos that knows which original each file shows."""

    def __init__(self, root, seed):
        self.root, self.chance, self.count = root, random.Random(seed), 0
        self.rows = {}  # Name -> original, group.
        self.add(40)

    def name(self, suffix):
        self.count += 1
        return f"{self.chance.random():.8f}{suffix}"

    def add(self, count=12):
        for _ in range(count):
            name = self.name(".png")
            picture([self.chance.getrandbits(30)], (96, 64)).save(self.root / name)
            self.rows[name] = self.count, self.chance.choice(["", f"g{self.count // 3}"])

    def some(self):
        return self.chance.sample(sorted(self.rows), 6)

    def rename(self):
        for old in self.some():
            new = (self.root / old).rename(self.root / self.name(old[-4:]))
            self.rows[new.name] = self.rows.pop(old)

    def copy(self):
        for old in self.some():
            image, name = (
                Image.open(self.root / old),
                self.name(self.chance.choice([".png", ".jpg"])),
            )
            image.resize(self.chance.choice([image.size, (64, 48)])).save(self.root / name)
            self.rows[name] = self.rows[old][0], ""

    def regroup(self):
        for name in self.some():
            self.rows[name] = self.rows[name][0], f"g{self.chance.randrange(self.count // 3)}"

    def table(self):
        rows = [(name, original % 2, group) for name, (original, group) in self.rows.items()]
        return write_table(self.root / "album.csv", "path,label,group", rows)

    def unseen(self, learnt):
        groups = {group for original, group in self.rows.values() if original in learnt} - {""}
        return {
            n
            for n, (shows, group) in self.rows.items()
            if shows not in learnt and group not in groups
        }


@pytest.mark.parametrize("seed", range(4))
def test_any_history_scores_exactly_the_unseen_images(tmp_path, spy, seed):
    album, model, learnt = Album(tmp_path, seed), None, set()
    steps = ["add", "rename", "copy", "regroup", "train"] * 2
    for number, step in enumerate(["train", *album.chance.sample(steps, len(steps))]):
        if step == "train":
            out = tmp_path / f"run{number}"
            run = train_more(model, album.table(), out) if model else train_tiny(album.table(), out)
            model, learnt = run.model, learnt | {album.rows[name][0] for name in spy["train"]}
            assert spy["scored"] == album.unseen(learnt) if run.scores else not album.unseen(learnt)
            continue
        getattr(album, step)()
        if not album.unseen(learnt):
            with pytest.raises(SattnError, match="left to score"):
                timm_sattn.evaluate(model, album.table())
            continue
        scores = timm_sattn.evaluate(model, album.table())
        assert spy["scored"] == album.unseen(learnt)
        assert scores.n + sum(scores.left_out.values()) == len(album.rows)
        assert not scores.may_include_training


def test_an_unsplit_folder_that_changes(tmp_path):
    data = class_folders(tmp_path / "data", count=10)
    run = train_tiny(data, tmp_path / "run")
    assert timm_sattn.evaluate(run.model, data) == run.scores
    assert (run.scores.split, run.scores.n, run.scores.chose_checkpoint) == ("val", 3, 3)
    assert [timm_sattn.evaluate(run.model, data, split=s).n for s in ("train", "val")] == [27, 3]
    picture(1).save(data / "red/new.png")
    (data / "red/0.png").rename(data / "red/zero.png")
    scores = timm_sattn.evaluate(run.model, data)
    assert (scores.n, scores.chose_checkpoint, scores.left_out) == (4, 3, {"learnt": 27})
    whole = train_tiny(data, tmp_path / "whole", {"sattn.train_on_val": True})
    with pytest.raises(SattnError, match="learnt from all"):
        timm_sattn.evaluate(whole.model, data)


def test_the_record_is_small_nameless_and_stays_at_home(tmp_path):
    data = class_folders(tmp_path / "data", ["secret-a", "secret-b"], 100, size=(8, 8))
    run = train_tiny(data, tmp_path / "run", {"epochs": 1, "batch_size": 64})
    record = (run.model / "images.seen").read_bytes()
    assert len(record) <= 32 * 200
    assert b"secret" not in record
    assert b".png" not in record
    timm_sattn.publish(run.model, "alice/a", dry_run=tmp_path / "hub")
    sent = b"".join(file.read_bytes() for file in (tmp_path / "hub").iterdir())
    assert not any(s.id in sent or s.id.hex().encode() in sent for s in split_of(data).samples)
    assert timm_sattn.evaluate(tmp_path / "hub", data) == run.scores
    picture(1).save(data / "secret-a/new.png")
    assert (
        "may include training images" in timm_sattn.evaluate(tmp_path / "hub", data).remarks()[-1]
    )


def test_an_ancestors_images_are_never_validation_or_test(run, data, tmp_path):
    root = split_folders(tmp_path / "data")
    shutil.rmtree(root / "train")
    class_folders(root / "train", seed=7)
    for split in ("val", "test"):
        shutil.copy(data / f"train/red/{len(split)}.png", root / split / "red/old.png")
    child = train_more(run.model, root, tmp_path / "child")
    assert (child.history[0]["val_images"], child.scores.left_out) == (9, {"learnt": 1})
    grandchild = train_more(child.model, root, tmp_path / "grandchild")
    assert (grandchild.scores.n, grandchild.scores.left_out) == (15, {"learnt": 1})


@pytest.mark.parametrize("public", [False, True])
def test_copies_in_the_test_split(tmp_path, capsys, public):
    root = split_folders(tmp_path / "data")
    if public:
        manifest = {"timm_sattn": {"name": "cifar10", "known": True}}
        (root / "dataset.json").write_text(json.dumps(manifest))
    shutil.copy(root / "train/red/0.png", root / "test/blue/same.png")
    Image.open(root / "train/red/1.png").save(root / "test/red/saved.jpg", quality=75)
    Image.open(root / "train/red/2.png").resize((20, 16)).save(root / "test/red/half.png")
    scores = train_tiny(root, tmp_path / "run").scores
    before = capsys.readouterr().err.partition("Epoch")[0]
    assert "  train/red/0.png (red) = test/blue/same.png (blue)" in before.splitlines()
    assert "3 of the test images are in train too" in before
    assert (scores.n, scores.official, scores.learnt, scores.left_out) == (
        (18, True, 3, {}) if public else (15, False, 0, {"learnt": 1, "copy": 2})
    )


def test_a_test_split_that_is_the_validation_split(tmp_path):
    root = split_folders(tmp_path / "data")
    shutil.rmtree(root / "test")
    shutil.copytree(root / "val", root / "test")
    run = train_tiny(root, tmp_path / "run")
    assert (run.scores.split, run.scores.chose_checkpoint) == ("val", 9)
    assert "| test |" not in (run.model / "README.md").read_text(encoding="utf-8")


def test_a_model_remembers_its_groups_and_the_interval_counts_them(tmp_path, spy):
    data = class_folders(tmp_path / "data", count=40)
    for file in list(data.glob("*/*")):
        file.rename(file.with_stem(f"{file.parent.name}{int(file.stem) // 4}_{file.stem}"))
    run = train_tiny(data, tmp_path / "run", group=r"/(\w+)_")
    patients = [{name.partition("_")[0] for name in spy[side]} for side in ("train", "scored")]
    assert not patients[0] & patients[1]
    assert (run.scores.n, run.scores.groups) == (12, 3)
    assert run.scores.interval[1] - run.scores.interval[0] > 55
    picture(1).save(data / f"{min(patients[0])}_new.png")
    assert timm_sattn.evaluate(run.model, data).left_out == {"learnt": 108, "group": 1}
    assert timm_sattn.evaluate(run.model, class_folders(tmp_path / "plain", seed=5)).n == 24


def test_runs_are_paired_on_the_images_that_neither_learnt(run, data, tmp_path):
    root = shutil.copytree(data, tmp_path / "data")
    shutil.copy(root / "test/red/0.png", root / "train/red/leaked.png")
    (root / "test/blue/0.png").rename(root / "test/blue/last.png")
    other = train_tiny(root, tmp_path / "other", {"epochs": 1})
    comparison = timm_sattn.compare([run.folder, other.folder])
    files = [file for file in sorted(root.glob("test/*/*")) if file != root / "test/red/0.png"]
    right = [
        sum(
            r.labels[0] == f.parent.name
            for r, f in zip(timm_sattn.predict(one.model, files), files, strict=True)
        )
        for one in (run, other)
    ]
    assert comparison.groups[1].difference.points == pytest.approx(100 * (right[1] - right[0]) / 14)
