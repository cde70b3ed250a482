"""The shipped weights."""

from dataclasses import replace

import pytest
import timm
import torch

import timm_sattn
from tests.making import train_tiny
from timm_sattn import SattnError
from timm_sattn.models import catalogue

NAME = "streamlined_resnet50.ft_cifar10"
PAPER = {
    "cifar10": {"streamlined": 89.45, "cbam": 83.75, "eca": 88.89},
    "cifar100": {"streamlined": 70.19, "cbam": 69.27, "eca": 69.79},
}


def test_the_tags_are_registered_and_within_40_megabytes():
    models = [f"{gate}_resnet50" for gate in ("streamlined", "cbam", "eca")]
    tags = {f"{m}.ft_{data}" for m in models for data in ("cifar10", "cifar100", "aircraft20")}
    assert {model.name for model in timm_sattn.zoo_list()} == tags <= set(timm.list_pretrained())
    assert sum(entry.delta_path.stat().st_size for entry in catalogue.ENTRIES.values()) < 40e6


def test_cifar_entries_beat_the_paper_and_aircraft_entries_are_non_commercial():
    for model in timm_sattn.zoo_list():
        data = model.name.partition(".ft_")[2]
        assert model.licence == ("apache-2.0" if data in PAPER else "non-commercial-research")
        if data in PAPER:
            assert model.accuracy > PAPER[data][model.name.partition("_")[0]]


def test_streamlined_and_aircraft_entries_reach_their_floors():
    accuracies = {model.name: model.accuracy for model in timm_sattn.zoo_list()}
    assert accuracies["streamlined_resnet50.ft_cifar10"] >= 95
    assert accuracies["streamlined_resnet50.ft_cifar100"] >= 80
    assert min(value for name, value in accuracies.items() if name.endswith("aircraft20")) >= 85


@pytest.mark.parametrize("name", catalogue.ENTRIES)
@torch.no_grad()
def test_flat_and_noisy_images_give_ordinary_logits(name):
    model = timm.create_model(name, pretrained=True).eval()
    cfg = model.pretrained_cfg
    assert len(cfg["label_names"]) == model.num_classes
    noise = torch.rand(3, 96, 96, generator=torch.Generator().manual_seed(0))
    images = torch.stack([torch.zeros_like(noise), torch.ones_like(noise), noise])
    images = (images - torch.tensor(cfg["mean"])[:, None, None]) / torch.tensor(cfg["std"])[
        :, None, None
    ]
    logits = model(images)
    assert logits.abs().max() < 30
    torch.testing.assert_close(model.half()(images.half()).float(), logits, atol=0.3, rtol=0)


@pytest.mark.parametrize("name", [name for name in catalogue.ENTRIES if name.endswith("cifar10")])
def test_an_entry_classifies_real_images(name, sample):
    files = sorted(sample("cifar10-sample").glob("test/*/*"))[::20]
    results = timm_sattn.predict(name, files, topk=1)
    assert sum(r.labels == [f.parent.name] for r, f in zip(results, files, strict=True)) >= 46


def test_a_tag_takes_timms_options():
    images, whole = torch.randn(1, 3, 64, 64), timm.create_model(NAME, pretrained=True).eval()
    other = timm.create_model(NAME, pretrained=True, num_classes=3).eval()
    pyramid = timm.create_model(NAME, pretrained=True, features_only=True).eval()
    assert other(images).shape == (1, 3)
    assert torch.equal(other.forward_features(images), whole.forward_features(images))
    assert torch.equal(pyramid(images)[-1], whole.forward_features(images))


def test_a_tag_can_be_fine_tuned_and_passes_on_its_licence(data, tmp_path):
    settings = {"pretrained": True, "model_kwargs": {}, "epochs": 1, "batch_size": 36}
    run = train_tiny(data, tmp_path, settings, model="eca_resnet50.ft_aircraft20")
    model = timm.create_model(f"local-dir:{run.model}", pretrained=True)
    assert model.pretrained_cfg["label_names"] == ["blue", "green", "red"]
    assert model.pretrained_cfg["license"] == "non-commercial-research"


@pytest.mark.parametrize("field", ["delta_sha256", "backbone_sha256"])
def test_a_wrong_checksum_is_refused(field, monkeypatch):
    monkeypatch.setitem(catalogue.ENTRIES, NAME, replace(catalogue.ENTRIES[NAME], **{field: "0"}))
    with pytest.raises(SattnError, match="checksum"):
        timm.create_model(NAME, pretrained=True)
