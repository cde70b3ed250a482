from dataclasses import replace

import pytest
import timm

import timm_sattn
from tests.making import COLOURS, TINY, picture, train_tiny
from timm_sattn import SattnError
from timm_sattn.models import catalogue


@pytest.mark.parametrize("model", ["streamlined_resnet50", "streamlined_convnext_tiny"])
def test_a_packed_run_loads_with_the_figures_of_its_entry(model, data, tmp_path, monkeypatch):
    settings = {"pretrained": True, "model_kwargs": {"rank": 4}, "lr": 0.003, "epochs": 1}
    run = train_tiny(data, tmp_path / "run", settings | {"model": model})
    packed = timm_sattn.zoo_pack(run.folder, data, zoo=tmp_path / "zoo")
    [(name, entry)] = catalogue.read_catalogue(tmp_path / "zoo").items()
    assert name == packed.name == f"{model}.ft_colours"
    assert entry.delta_path.stat().st_size < 1.5e6

    monkeypatch.setitem(catalogue.ENTRIES, name, entry)
    cfg = replace(entry.pretrained_cfg(), architecture=model, tag="ft_colours")
    monkeypatch.setitem(timm.models._registry._model_pretrained_cfgs, name, cfg)
    scores, recorded = (
        timm_sattn.evaluate(name, data),
        entry.config["timm_sattn"]["metrics"]["test"],
    )
    assert (scores.top1, scores.loss) == (
        packed.accuracy,
        pytest.approx(recorded["loss"], rel=1e-4),
    )
    assert scores.loss == pytest.approx(run.scores.loss, rel=0.2)
    with pytest.raises(SattnError, match="already"):
        timm_sattn.zoo_pack(run.folder, data, zoo=tmp_path / "zoo")


@pytest.mark.parametrize("saw_more", [False, True])
def test_a_taught_tag_is_first_hand_unless_its_teacher_saw_more(saw_more, tmp_path):
    data = tmp_path / "photos"  # So large that training and packing decode them at unlike sizes.
    for seed in range(18):
        file = data / ("train", "val", "test")[seed // 6] / str(seed % 2) / f"{seed}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        picture(seed, (520, 520), COLOURS[seed % 2]).save(file)
    settings = {"epochs": 1, "img_size": 72}
    teacher = train_tiny(data, tmp_path / "teacher", settings | {"sattn.train_on_val": saw_more})
    settings |= {"pretrained": True, "model_kwargs": {"rank": 4}, "sattn.head": "random"}
    run = train_tiny(data, tmp_path / "run", settings | {"kd_model_name": str(teacher.model)})
    timm_sattn.zoo_pack(run.folder, data, zoo=tmp_path / "zoo")
    [entry] = catalogue.read_catalogue(tmp_path / "zoo").values()
    assert entry.config["timm_sattn"]["first_hand"] is not saw_more


def test_only_a_delta_over_the_backbone_is_packed(run, data, tmp_path):
    with pytest.raises(SattnError, match="not a finished low-rank run"):
        timm_sattn.zoo_pack(run.folder, data, zoo=tmp_path / "zoo")
    other = train_tiny(data, tmp_path / "run", {"model_kwargs": TINY | {"rank": 4}})
    with pytest.raises(SattnError, match="no delta over"):
        timm_sattn.zoo_pack(other.folder, data, zoo=tmp_path / "zoo")
    assert not (tmp_path / "zoo").exists()
