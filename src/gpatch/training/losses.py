"""What training maximises. Each takes logits and one class for each image, and gives one number for each."""

import torch
from torch import Tensor


def _split(logits: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """The class's logit, and the logits with that one struck out."""
    return logits.gather(1, classes[:, None])[:, 0], logits.scatter(1, classes[:, None], -torch.inf)


def log_probability(logits: Tensor, classes: Tensor) -> Tensor:
    """The paper's equation 3."""
    return _split(logits.log_softmax(1), classes)[0]


def lead(logits: Tensor, classes: Tensor) -> Tensor:
    """How far the class stands above its rivals and above the crowd. It goes on paying after the class has won."""
    own, others = _split(logits, classes)
    return own - (others.logsumexp(1) + logits.mean(1)) / 2


def escape(logits: Tensor, classes: Tensor) -> Tensor:
    """For untargeted patches: the log-odds against the class."""
    own, others = _split(logits, classes)
    return others.logsumexp(1) - own


def margin(logits: Tensor, classes: Tensor) -> Tensor:
    """Above zero where the class is the answer."""
    own, others = _split(logits, classes)
    return own - others.amax(1)


def attack_margin(logits: Tensor, classes: Tensor, targeted: bool) -> Tensor:
    """Above zero where the attack worked. For an untargeted one, `classes` are the clean answers."""
    return margin(logits, classes) if targeted else -margin(logits, classes)
