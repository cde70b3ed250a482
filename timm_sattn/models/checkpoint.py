"""Turns a checkpoint into the state dict of one of our models, or refuses it."""

from torch import nn

from timm_sattn.errors import SattnError, some
from timm_sattn.layers import Gate
from timm_sattn.models import catalogue
from timm_sattn.models.low_rank import StateDict, merged_state

# Buffers that their modules fill in when a checkpoint lacks them.
_OPTIONAL = (".num_batches_tracked", ".slope")


def adapt_checkpoint(state: StateDict, model: nn.Module) -> StateDict:
    """timm's `pretrained_filter_fn`.

    It also sees folders and Hub repositories, whose weights are complete, so the keys decide:
    only a checkpoint without gates gets a delta or neutral gates.
    """
    state = merged_state(state)
    if not any(".se." in key for key in state):
        cfg: dict = model.pretrained_cfg  # type: ignore[assignment]
        entry = catalogue.ENTRIES.get(f"{cfg.get('architecture')}.{cfg.get('tag')}")
        if entry and entry.delta_sha256:
            state = entry.weights(state)
        else:
            state = _with_neutral_gates(state, model)
    return check_keys(state, model, head="fc.")


def _with_neutral_gates(plain: StateDict, model: nn.Module) -> StateDict:
    """Add fresh gates, and undo each one's constant factor in the BatchNorm before it."""
    state = dict(plain)
    for name, gate in model.named_modules():
        if isinstance(gate, Gate):
            state |= gate.state_dict(prefix=f"{name}.")
            for key in (name.removesuffix("se") + f"bn3.{part}" for part in ("weight", "bias")):
                if key in state:
                    state[key] = state[key] / gate.neutral
    return state


def check_keys(state: StateDict, model: nn.Module, head: str) -> StateDict:
    """timm stops checking keys once `num_classes` changes, so the backbone is checked here."""

    def backbone(keys: StateDict) -> set[str]:
        return {k for k in keys if not k.startswith(head) and not k.endswith(_OPTIONAL)}

    found, wanted = backbone(state), backbone(model.state_dict())
    faults = {"missing": wanted - found, "unexpected": found - wanted}
    if found != wanted:
        listed = "; ".join(f"{k} keys {some(sorted(v), 3)}" for k, v in faults.items() if v)
        raise SattnError(
            f"The checkpoint does not fit this model: {listed}. "
            "Check that it has the same depth and the same gate."
        )
    return state
