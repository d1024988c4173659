"""Less gradient through a transformer's MLPs, with which a patch learns from fewer images.

This is the skip gradient method (Wu et al., 2020), applied to the MLPs alone. The forward pass is unchanged.
"""

from torch import Tensor


def damp_mlps(logits: Tensor, share: float) -> None:
    """Scale the gradient at every call of torch's GELU that led to these logits: one an MLP, in a ViT or a Swin."""
    seen, waiting = set(), [logits.grad_fn] if share != 1 else []
    while waiting:
        if (node := waiting.pop()) is None or node in seen:
            continue
        seen.add(node)
        if node.name() == "GeluBackward0":
            node.register_hook(lambda gradients, _: (gradients[0].mul_(share),))
        waiting += [earlier for earlier, _ in node.next_functions]
