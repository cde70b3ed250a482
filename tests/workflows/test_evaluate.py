import json
import shutil

import pytest
from huggingface_hub import constants

import timm_sattn
from tests.making import class_folders, command, picture, plain_timm_logits
from timm_sattn import SattnError


def test_splits(run, data):
    assert timm_sattn.eval(run.model, data) == run.scores
    chosen = [timm_sattn.evaluate(run.folder, data, split=name) for name in ("Validation", "train")]
    assert [(scores.split, scores.n) for scores in chosen] == [("val", 9), ("train", 36)]
    whole = timm_sattn.evaluate(f"local-dir:{run.model}", data / "test")
    assert (whole.split, whole.top1) == ("all", run.scores.top1)
    with pytest.raises(SattnError, match="no test split"):
        timm_sattn.evaluate(run.model, data / "test", split="test")


def test_a_folder_named_like_a_timm_model_is_not_mistaken_for_it(run, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(run.folder, "resnet50")
    assert timm_sattn.evaluate("./resnet50", data) == run.scores
    with pytest.raises(SattnError, match="both a timm model and a folder"):
        timm_sattn.predict("resnet50", data)


def test_labels_map_by_name(run, data, tmp_path):
    shutil.copytree(data / "test/red", tmp_path / "red")
    results = timm_sattn.predict(run.model, tmp_path)
    assert (
        timm_sattn.evaluate(run.model, tmp_path).top1
        == 20 * sum(r.labels[0] == "red" for r in results)
        > 50
    )
    class_folders(tmp_path, ["pink"], 1, seed=9)
    with pytest.raises(SattnError, match="does not know the classes 'pink'"):
        timm_sattn.evaluate(run.model, tmp_path)


def test_predict_keeps_the_order_and_goes_on_past_a_bad_file(run, data, tmp_path):
    (tmp_path / "empty.jpg").touch()
    picture(1, (2000, 1500), (30, 220, 30)).save(tmp_path / "large.jpg")
    files = [
        data / "test/red/0.png",
        tmp_path / "empty.jpg",
        tmp_path / "gone.jpg",
        tmp_path / "large.jpg",
    ]
    results = timm_sattn.predict(run.model, files, topk=2)
    assert [(r.file, bool(r.error)) for r in results] == list(
        zip(map(str, files), [False, True, True, False], strict=True)
    )
    probs, classes = plain_timm_logits(f"local-dir:{run.model}", files[::3]).softmax(1).topk(2)
    assert results[0].labels == [run.labels[number] for number in classes[0]]
    assert results[0].probs == pytest.approx(probs[0].tolist(), abs=1e-5)
    assert results[3].probs == pytest.approx(probs[1].tolist(), abs=5e-3)


def test_an_imagenet_model_has_imagenet_labels(tmp_path):
    root = class_folders(tmp_path, ["n01440764"], 1)
    [result] = timm_sattn.predict("resnet18.a1_in1k", root, topk=1000)
    assert "tench, Tinca tinca" in result.labels
    assert timm_sattn.evaluate("resnet18.a1_in1k", root).n == 1


def test_offline(data, tmp_path, monkeypatch):
    file = data / "test/red/0.png"
    online = timm_sattn.predict("eca_resnet50", file)
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        assert timm_sattn.predict("eca_resnet50", file) == online
    done = command(
        "predict", "eca_resnet50", file, env={"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    )
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert "not in the cache" in done.stderr


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("model.safetensors", b"half", "Cannot load"),
        ("model.safetensors", None, "Cannot load"),
        ("config.json", b"{", "Cannot load"),
        ("config.json", b"[]", "Cannot load"),
        ("config.json", None, "not a model folder"),
        ("config.json", b'{"timm_sattn": {"format": 99}}', "newer timm-sattn"),
    ],
)
def test_a_damaged_folder_never_gives_random_weights(run, data, tmp_path, file, content, cause):
    folder = shutil.copytree(run.model, tmp_path / "copy")
    (folder / file).write_bytes(content) if content else (folder / file).unlink()
    with pytest.raises(SattnError, match=cause):
        timm_sattn.evaluate(folder, data)


def edited(run, folder, **fields):
    file = shutil.copytree(run.model, folder) / "config.json"
    file.write_text(json.dumps(json.loads(file.read_bytes()) | fields))
    return folder


@pytest.mark.parametrize(
    ("fields", "red"),
    [
        ({"label_names": {"2": "red", "0": "blue", "1": "green"}}, "red"),
        ({"label_descriptions": {"red": "Rouge", "green": "Vert", "blue": "Bleu"}}, "Rouge"),
    ],
)
def test_labels_are_read_as_timm_reads_them(run, data, tmp_path, fields, red):
    folder = edited(run, tmp_path / "model", **fields)
    assert timm_sattn.predict(folder, data / "train/red/0.png")[0].labels[0] == red
    assert timm_sattn.evaluate(folder, data).top1 == run.scores.top1


@pytest.mark.parametrize("names", [["a", "b"], list("abcd"), {"7": "a"}, "abc"])
def test_labels_that_do_not_fit_are_refused(run, data, tmp_path, names):
    with pytest.raises(SattnError, match="label_names"):
        timm_sattn.predict(edited(run, tmp_path / "model", label_names=names), data / "test")
