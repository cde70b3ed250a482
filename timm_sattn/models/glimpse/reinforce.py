"""The loss of a round of glimpses: its answers by cross-entropy, and its moves by REINFORCE."""

from collections.abc import Callable

import torch
from torch import Tensor

from timm_sattn.models.glimpse.records import Round

Criterion = Callable[[Tensor, Tensor], Tensor]
#: The weights in the loss: of the answers before the last, of the policy, and of a move's length,
#: without which the policy drifts off the image while the rewards are still noise.
_EARLY, _POLICY, _EFFORT = 0.3, 0.03, 0.5


def round_loss(one: Round, logits: Tensor, shares: Tensor, criterion: Criterion) -> Tensor:
    """`logits` are those after each glimpse, (N, glimpses, classes)."""
    loss = criterion(logits[:, -1], shares)
    if early := logits.shape[1] - 1:
        wanted = shares.repeat_interleave(early, 0)
        loss = loss + _EARLY * criterion(logits[:, :-1].flatten(0, 1), wanted)
    # A move's reward is the chance of a right answer, over the answers that follow it.
    chances = (logits.detach().softmax(2) * shares[:, None]).sum(2).flip(1)
    rewards = (chances.cumsum(1) / torch.ones_like(chances).cumsum(1)).flip(1)
    loss = loss + _POLICY * policy_loss(one.log_probs, rewards, one.baselines)
    return loss + _EFFORT * one.efforts.mean()


def policy_loss(log_probs: Tensor, rewards: Tensor, baselines: Tensor) -> Tensor:
    """Its gradient is REINFORCE's (Williams 1992), and trains the baselines towards the rewards."""
    advantages = rewards.detach() - baselines
    return (advantages.square() - log_probs * advantages.detach()).sum(1).mean()
