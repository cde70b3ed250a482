"""Turns a checkpoint into the state dict of one of our models, or refuses it."""

from torch import nn

from timm_sattn.errors import SattnError, some
from timm_sattn.models import catalogue
from timm_sattn.models.gating import gated_blocks
from timm_sattn.models.low_rank import StateDict, merged_state

# BatchNorm fills it in when a checkpoint lacks it.
_OPTIONAL = ".num_batches_tracked"


def adapt_checkpoint(state: StateDict, model: nn.Module) -> StateDict:
    """timm's `pretrained_filter_fn`.

    It also sees folders and Hub repositories, whose weights are complete, so the keys decide:
    only a checkpoint without gates gets a delta or neutral gates.
    """
    state = merged_state(state)
    cfg: dict = model.pretrained_cfg  # type: ignore[assignment]
    gates = tuple(f"{name}.se." for name, _ in gated_blocks(model))
    if not any(key.startswith(gates) for key in state):
        entry = catalogue.ENTRIES.get(f"{cfg.get('architecture')}.{cfg.get('tag')}")
        if entry and entry.delta_sha256:
            state = entry.weights(state)
        else:
            state = _with_neutral_gates(state, model)
    return check_keys(state, model, head=f"{cfg['classifier']}.")


def _with_neutral_gates(plain: StateDict, model: nn.Module) -> StateDict:
    """Add fresh gates, and undo each one's constant factor in the branch that it scales."""
    state = dict(plain)
    for name, block in gated_blocks(model):
        state |= block.se.state_dict(prefix=f"{name}.se.")
        for key in {f"{name}.{part}" for part in block.scaling()} & state.keys():
            state[key] = state[key] / block.se.neutral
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
