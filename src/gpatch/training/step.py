"""One training step, as in the paper's figure 1: generate, deploy, ask the frozen victim, follow the gradient."""

import math

import torch
from torch import Tensor, nn

from gpatch.errors import InputError
from gpatch.models.graphs import Graphs
from gpatch.models.pieces import Pieces
from gpatch.models.vit import Tokens
from gpatch.patches.file import Patch
from gpatch.patches.generators import Pixels
from gpatch.training.damping import damp_mlps
from gpatch.training.losses import attack_margin, escape
from gpatch.training.methods import Stage
from gpatch.training.plan import Plan
from gpatch.training.pool import Pool
from gpatch.training.workers import Workers


class Learner(nn.Module):
    def __init__(self, plan: Plan, pool: Pool, workers: Workers, attempt: int = 0) -> None:
        super().__init__()
        settings, method = plan.settings, plan.method
        self.plan, self.pool, self.workers, self.device = plan, pool, workers, plan.victims[0].device
        with torch.random.fork_rng(devices=[]):  # the caller's own stream of chance stays as it was
            torch.default_generator.manual_seed(settings.seed + 7919 * attempt)
            self.generator = method.generator(settings.sides, settings.brightness)
        if plan.start and not attempt and isinstance(self.generator, Pixels):
            self.generator.start_from(plan.start.tensor()[:3])
        self.opacity = nn.Buffer(plan.opacity)
        self.to(self.device)
        self.optimizer = torch.optim.AdamW(
            self.generator.parameters(), betas=(0.5, 0.99), weight_decay=method.weight_decay, fused=True
        )
        self.pieces, self.graphs = Pieces(self.device), Graphs()

    def patch(self) -> Patch:
        ceiling = math.floor(self.plan.settings.brightness * 255) / 255  # rounding must not lift it out of range
        return Patch.from_tensor(self.generator().clamp(0, ceiling), {"shape": self.plan.settings.shape})

    def tensors(self) -> dict[str, Tensor]:
        """For a checkpoint: the generator, the pool's buffers and Adam's moments."""
        tensors = dict(self.state_dict())
        for number, moments in self.optimizer.state_dict()["state"].items():
            tensors |= {f"adam.{number}.{name}": value for name, value in moments.items()}
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        moments: dict[int, dict[str, Tensor]] = {}
        for key in [key for key in tensors if key.startswith("adam.")]:
            _, number, name = key.split(".")
            moments.setdefault(int(number), {})[name] = tensors.pop(key)
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        self.load_state_dict(tensors)

    def step(self, count: int, stage: Stage, rng: torch.Generator) -> Tensor:
        """Learn from `count` images. Returns their margins, above zero where the attack worked on every victim."""
        slots = self.pool.draw(count, rng)
        clean = self.pool.clean(slots)
        generated = self.generator()
        patch = generated.detach().requires_grad_()
        attacked = self.plan.deploy(torch.cat([patch, self.opacity]), clean, rng)

        # Every worker builds the same batch, and shows the victims its own share.
        mine = self.workers.share(count)
        ascent, margins = torch.zeros_like(clean), clean.new_zeros(len(self.plan.victims), count)
        for number in range(len(self.plan.victims) if mine.stop > mine.start else 0):
            shortcut = self.pool.shortcuts.get(number)
            tokens = shortcut.tokens(slots, clean, attacked, stage.probes, rng).part(mine) if shortcut else None
            gradient, margins[number, mine] = self._ask(number, slots[mine], attacked[mine], tokens, stage)
            if self.plan.method.equal_votes:
                gradient = gradient / _length(gradient * (attacked[mine] != clean[mine]).any(1, keepdim=True))
            ascent[mine] += gradient
        (gradient,) = torch.autograd.grad(attacked, patch, ascent)
        gradient = self.workers.sum(gradient).nan_to_num(0, 0, 0) / count
        margins = self.workers.sum(margins).amin(0).nan_to_num(0, 0, 0)

        self.optimizer.param_groups[0]["lr"] = stage.learning_rate
        self.optimizer.zero_grad()
        generated.backward(-gradient)
        self.optimizer.step()
        self.pool.learn(slots, margins)
        return margins

    def _ask(
        self, number: int, slots: Tensor, attacked: Tensor, tokens: Tokens | None, stage: Stage
    ) -> tuple[Tensor, Tensor]:
        """One victim's gradient on the pixels, and its margins."""
        victim, target = self.plan.victims[number], self.plan.targets[number]
        classes = self.pool.answers[number, slots] if target is None else torch.full_like(slots, target)
        objective = escape if target is None else self.plan.method.objective

        def learn(pixels: Tensor, classes: Tensor, *chosen: Tensor) -> tuple[Tensor, Tensor]:
            pixels = pixels.detach().requires_grad_()
            logits = victim.differentiable(pixels, tokens and tokens._replace(live=chosen[0], photos=chosen[1]))
            if not logits.requires_grad:
                raise InputError(f"No gradient comes through {victim}. Take no_grad or detach out of its forward.")
            damp_mlps(logits, stage.mlp_gradient)
            (gradient,) = torch.autograd.grad(objective(logits, classes).sum(), pixels)
            return gradient, attack_margin(logits.detach(), classes, target is not None)

        def replay(piece: slice) -> tuple[Tensor, ...]:
            inputs = attacked, classes, *((tokens.live, tokens.photos) if tokens else ())  # all that varies by step
            self.graphs.enter((stage.probes, stage.mlp_gradient, len(slots), self.pieces.size))
            return self.graphs.run(number, learn, *(tensor[piece] for tensor in inputs))

        gradients, margins = zip(*self.pieces.map(replay, len(slots)), strict=True)
        return torch.cat(gradients), torch.cat(margins)


def _length(gradients: Tensor) -> Tensor:
    length: Tensor = torch.linalg.vector_norm(gradients, dim=(1, 2, 3), keepdim=True)
    return length.where(length > 0, torch.inf)  # an image with no gradient has no vote
