"""The model card: a model folder's README.md, made from its config alone."""

import re
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import EvalResult, ModelCard, ModelCardData

from timm_sattn.data.credits import credit_of
from timm_sattn.storage.model_config import NON_COMMERCIAL, ModelConfig

NOTES_MARK = "<!-- `timm-sattn publish` rewrites the text above, and keeps what you add below. -->"
_TEMPLATE = Path(__file__).with_name("card.md.jinja")
#: The papers behind timm's tags that we start from.
_TAGS = {
    "a1_in1k": "Wightman, Touvron and Jégou, *ResNet strikes back: An improved training procedure "
    "in timm*, 2021."
}
#: Those of the Hub's fixed list that weights come under. It refuses a card with an unlisted id.
_HUB_LICENCES = {
    *("apache-2.0", "mit", "bsd-2-clause", "bsd-3-clause", "gpl-3.0", "agpl-3.0", "cc0-1.0"),
    *("cc-by-4.0", "cc-by-sa-4.0", "cc-by-nc-4.0", "cc-by-nc-sa-4.0", "gemma", "unknown", "other"),
}


def as_text(value: object) -> str:
    """Text that Markdown shows as it is."""
    return re.sub(r"[\\`*_\[\]<>|$&~#!:@\r\n]", lambda m: f"&#{ord(m[0])};", str(value))


def render_card(config: ModelConfig, repo: str | None = None) -> str:
    """The card of a local folder or, with `repo`, of a Hub repository."""
    record, cfg = config.timm_sattn, config.pretrained_cfg
    data = record.data
    credit = credit_of(data.name) if data and data.known else None
    data_title = credit.title if credit else data.name if data else None
    name = repo.partition("/")[2] if repo else config.architecture
    results = [
        EvalResult(
            task_type="image-classification",
            dataset_type=data.name if data else "",
            dataset_name=str(data_title),
            dataset_split=scores.split,
            metric_type=kind,
            metric_name=title,
            metric_value=round(getattr(scores, key), 2),
        )
        for scores in record.scores
        for key, (title, kind) in scores.figures.items()
    ]
    header = ModelCardData(
        library_name="timm",
        pipeline_tag="image-classification",
        tags=["image-classification", "timm", "timm-sattn"],
        base_model=record.base_model,
        model_name=name,
        eval_results=results or None,
        **_licence(cfg.get("license")),
    )
    recipe = record.recipe
    training = _TAGS.get((record.base_model or "").rpartition(".")[2])
    card = ModelCard.from_template(
        header,
        template_str=_TEMPLATE.read_text(encoding="utf-8"),
        text=as_text,
        config=config,
        cfg=cfg,
        record=record,
        source=f"hf-hub:{repo}" if repo else "local-dir:.",
        credit=credit,
        data_title=data_title,
        non_commercial=cfg.get("license") == NON_COMMERCIAL,
        recipe=yaml.safe_dump(recipe, sort_keys=False, default_flow_style=None) if recipe else "",
        papers=[*record.papers, *[training] * bool(training)],
    )
    return f"{card}\n\n{NOTES_MARK}\n"


def _licence(licence: str | None) -> dict[str, Any]:
    if licence == NON_COMMERCIAL:
        terms = "https://www.robots.ox.ac.uk/~vgg/data/fgvc-aircraft/"
        return {"license": "other", "license_name": licence, "license_link": terms}
    if licence in _HUB_LICENCES or not licence:
        return {"license": licence}
    return {"license": "other", "license_name": re.sub(r"[^a-z0-9.]+", "-", licence.lower())}
