import html
import json
import re
import shutil

import timm
from huggingface_hub import ModelCard
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.publishing.loopback_hub import faults_of
from timm_sattn.storage.card import render_card
from timm_sattn.storage.model_config import ModelConfig


def test_the_card_has_the_metrics_and_a_snippet_that_runs(run, data, tmp_path, monkeypatch, capsys):
    card = ModelCard.load(run.model / "README.md")
    results = {result.metric_type: result for result in card.data.eval_results}
    assert (results["accuracy"].metric_value, results["accuracy"].dataset_split) == (
        round(run.scores.top1, 2),
        "test",
    )
    monkeypatch.chdir(shutil.copytree(run.model, tmp_path / "model"))
    shutil.copy(data / "train/green/0.png", "photo.jpg")
    exec(re.search(r"```python\n(.*?)```", card.text, re.DOTALL)[1], {})
    assert capsys.readouterr().out.startswith("green ")


@given(
    st.lists(
        st.sampled_from(
            [
                "<b>",
                "=1+1",
                "a: b",
                "$x$",
                "*",
                "`",
                "[a](b)",
                "{{ 1 }}",
                "\n---\n",
                "犬",
                "|",
                "&lt;",
            ]
        ),
        min_size=1,
    )
)
def test_users_text_stays_text(run, pieces):
    text, config = "".join(pieces), json.loads((run.model / "config.json").read_bytes())
    config["label_names"][0] = config["timm_sattn"]["data"]["name"] = text
    card = ModelCard(render_card(ModelConfig.read(config, "the test")))
    assert card.data.eval_results[0].dataset_name == text
    shown = re.search(r"logits: (.*), green, red\.", MarkdownIt().render(card.text), re.DOTALL)[1]
    assert "<" not in shown
    assert html.unescape(shown) == text


def test_the_hub_takes_the_licence_of_each_of_timms_tags(run):
    config = json.loads((run.model / "config.json").read_bytes())
    licences = {timm.get_pretrained_cfg(name).license for name in timm.list_pretrained()}
    assert faults_of("---\nlicense: dinov3-license\n---")
    for licence in {*licences, "My Terms (v2)"}:
        config["pretrained_cfg"]["license"] = licence
        assert faults_of(render_card(ModelConfig.read(config, "the test"))) == []
