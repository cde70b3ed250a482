import math
import re

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch.nn import functional as F

import timm_sattn
from tests.making import class_folders, plain_timm_logits
from timm_sattn import SattnError
from timm_sattn.models.glimpse.reinforce import policy_loss
from timm_sattn.training.checkpoints import Checkpoints
from timm_sattn.training.loop import Trainer

#: Three textures, which only a sharp patch tells apart.
SHAPES = dict(zip("07a", [*np.indices((6, 6)) % 2, np.indices((6, 6)).sum(0) % 2], strict=True))


def test_the_policy_gradient_is_the_exact_one():
    """A move from N(mean, 1) is rewarded if it is positive, which has the chance Phi(mean)."""
    torch.manual_seed(0)
    mean, baseline = torch.tensor(0.3, requires_grad=True), torch.tensor(0.2, requires_grad=True)
    moves = mean.detach() + torch.randn(200_000, 1)
    policy_loss(-((moves - mean) ** 2) / 2, (moves > 0).float(), baseline).backward()
    assert -mean.grad == pytest.approx(math.exp(-(0.3**2) / 2) / math.sqrt(2 * math.pi), abs=0.005)
    assert baseline.grad == pytest.approx(2 * (0.2 - torch.special.ndtr(mean).item()), abs=0.005)


@pytest.mark.parametrize(("locations", "reaches"), [("reinforce", False), ("gradient", True)])
def test_the_class_says_nothing_to_the_coarse_view_of_hard_glimpses(locations, reaches):
    model = timm.create_model("dram", locations=locations)
    torch.nn.init.normal_(model.move[-1].weight, std=0.1)
    F.cross_entropy(model(torch.rand(4, 3, 40, 40)), torch.arange(4)).backward()
    assert model.what[0].weight.grad.any()
    assert (model.context[0].weight.grad is not None) == reaches


@pytest.mark.parametrize("name", ["ram", "dram"])
def test_timms_interface(name):
    model, images = (
        timm.create_model(name, num_classes=4, in_chans=1).eval(),
        torch.rand(2, 1, 50, 70),
    )
    assert model.pretrained_cfg["tag"] == "untrained"
    assert torch.equal(model(images), model(images))
    assert torch.equal(model(images), model.forward_head(model.forward_features(images)))
    model.paths = 4
    assert not torch.equal(model(images), model(images))
    model.reset_classifier(0)
    assert model(images).shape == (2, model.num_features)
    with pytest.raises(SattnError, match="glimpses is 0"):
        timm.create_model(name, glimpses=0)


def drawn(label, chance, size):
    image, left = chance.integers(0, 30, size).astype(np.uint8), chance.integers(2, 5)
    if len(label) == 1 and size[0] == size[1]:
        left = chance.integers(size[1] - 5)
    for place, symbol in enumerate(label):
        top = chance.integers(size[0] - 5) if size[0] == size[1] else chance.integers(2, 5)
        image[top : top + 6, left + 8 * place :][:, :6] += (220 * SHAPES[symbol]).astype(np.uint8)
    return image


def test_learnt_glimpses_beat_random_ones(tmp_path):
    chance, labels = np.random.default_rng(0), [*SHAPES] * 700
    data = [drawn(label, chance, (24, 24)) for label in labels], labels
    learnt, random = (
        timm_sattn.train(
            data,
            tmp_path / kind,
            model="ram",
            epochs=8,
            settings={
                "model_kwargs": {
                    "locations": kind,
                    "patch": 6,
                    "scales": 3,
                    "glimpses": 2,
                    "width": 64,
                },
                "no_aug": True,
            },
        )[0].scores.top1
        for kind in ("reinforce", "random")
    )
    assert learnt > max(80, random + 15)


@pytest.fixture(scope="module")
def strings(tmp_path_factory):
    """Class folders whose names are strings, such as 007."""
    root, chance = tmp_path_factory.mktemp("strings") / "data", np.random.default_rng(0)
    for row in range(900):
        label = "".join(chance.choice([*SHAPES], 1 + row % 3))
        (folder := root / ("train" if row < 840 else "test") / label).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(drawn(label, chance, (12, 32))).save(folder / f"{row}.png")
    return root


def read_strings(data, out, epochs=10, **options):
    settings = {"model_kwargs": {"width": 48, "scales": 2}, "no_aug": True}
    return timm_sattn.train(data, out, sequence=True, epochs=epochs, settings=settings, **options)[
        0
    ]


@pytest.fixture(scope="module")
def reader(strings):
    return read_strings(strings, strings.parent / "run")


def test_it_reads_strings_in_every_form(reader, strings, tmp_path, monkeypatch, capsys):
    assert (reader.title, reader.labels, reader.recipe["input_size"]) == (
        "dram",
        [*SHAPES],
        [1, 12, 32],
    )
    assert reader.scores.top1 > 80
    assert timm_sattn.evaluate(reader.model, strings) == reader.scores
    files = sorted(strings.glob("test/*/*"))
    results = timm_sattn.predict(reader.model, files)
    right = [r.labels == [file.parent.name] for r, file in zip(results, files, strict=True)]
    assert 100 * np.mean(right) == pytest.approx(reader.scores.top1)
    [first, *_] = plain_timm_logits(f"local-dir:{reader.model}", files).softmax(2).amax(2)
    assert results[0].probs == pytest.approx(
        [first[: len(results[0].labels[0]) + 1].prod().item()], abs=1e-4
    )
    exported = timm_sattn.predict(timm_sattn.export(reader.model, tmp_path / "a.onnx").file, files)
    assert [r.labels for r in exported] == [r.labels for r in results]
    assert [r.probs[0] for r in exported] == pytest.approx([r.probs[0] for r in results], abs=1e-3)

    monkeypatch.chdir(timm_sattn.publish(reader.model, "alice/reader", dry_run=tmp_path / "hub"))
    Image.open(files[-1]).save("photo.jpg", "PNG")
    code = re.search(r"```python\n(.*?)```", (tmp_path / "hub/README.md").read_text(), re.S)[1]
    capsys.readouterr()
    exec(code.replace("hf-hub:alice/reader", "local-dir:."), {})
    assert capsys.readouterr().out.split() == results[-1].labels


def test_explain_and_compare_take_it(reader, strings, tmp_path):
    classifier, file = timm_sattn.load(reader.model), min(strings.glob("test/?/*"))
    evidence = classifier.explain(file)
    assert [evidence.label] == classifier.predict(file)[0].labels
    assert evidence.heat[:, :12].max() > 0 == evidence.heat[:, -4:].max()  # It stops at the end.
    done = timm_sattn.explain([file], reader.model, tmp_path / "a.png")
    assert Image.open(done.file).width > 3 * 224
    assert (
        "Character error rate %"
        in timm_sattn.compare(reader.folder, tmp_path / "a.html").table()[0]
    )


def test_a_label_that_it_cannot_read_is_an_error(reader, strings, data, tmp_path):
    image = np.zeros((12, 32), np.uint8)
    for label, cause in {
        "0000": "reads 3 at most",
        "": "has no label",
        "0x": "classes 'x'",
    }.items():
        with pytest.raises(SattnError, match=cause):
            timm_sattn.evaluate(reader.model, ([image], [label]))
    for options, cause in (
        ({"model": "ram", "sequence": True}, "For strings, take dram"),
        ({"model": reader.model}, "Add --sequence"),
        ({"model": reader.model, "sequence": True}, "'green' has 5 symbols"),
        ({"model": "ram", "recipe": "probe"}, "pretrained backbone"),
    ):
        with pytest.raises(SattnError, match=cause):
            timm_sattn.train(data, tmp_path / "run", **options)


def test_resuming_is_exact(strings, tmp_path, monkeypatch):
    whole, close = read_strings(strings, tmp_path / "whole", 2), Trainer._close_epoch

    def interrupted(self):
        if self.position.history:
            raise KeyboardInterrupt
        close(self)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_close_epoch", interrupted)
        patch.setattr(Checkpoints, "due", lambda self, between_epochs: between_epochs)
        read_strings(strings, tmp_path / "run", 2)
    runs = whole, read_strings(strings, tmp_path / "run", 2)
    assert len({(run.model / "model.safetensors").read_bytes() for run in runs}) == 1


@pytest.mark.parametrize("name", ["ram", "dram"])
def test_colour_images_set_the_defaults(name, tmp_path):
    data = class_folders(tmp_path / "data", count=20, size=(60, 60))
    [run] = timm_sattn.train(data, tmp_path / "run", model=name, epochs=10)
    assert run.recipe["input_size"] == [3, 60, 60]
    assert run.recipe["model_kwargs"] == {"patch": 12, "scales": 3, "glimpses": 6}
    assert run.scores.top1 > 80
