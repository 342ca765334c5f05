"""Teaches the appearance network to tell people apart, before the paper's own training.

The paper starts from weights that can already. Eq. 10 alone does not get there from ImageNet's: it weighs the rare
strangers who look alike no more than all the others.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from birdsight.learning.paper.examples import Example, looks_of

SCENES_AT_ONCE, INSTANTS_OF_EACH = 2, 6
TEMPERATURE = 0.04  # of cosines. A low one spends the effort on the strangers who look most alike


def fit_identities(
    net: torch.nn.Module,
    scenes: Sequence[Sequence[Example]],
    steps: int,
    rate: float,
    rng: np.random.Generator,
    advance: Callable[[float], None],
) -> None:
    """Each sighting must pick out the other sightings of its person."""
    device, optimiser = next(net.parameters()).device, torch.optim.AdamW(net.parameters(), fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = rate * (1 - step / steps)
        chosen = [
            (scene, scenes[scene][instant])
            for scene in rng.permutation(len(scenes))[:SCENES_AT_ONCE]
            for instant in rng.permutation(len(scenes[scene]))[:INSTANTS_OF_EACH]
        ]
        person = np.concatenate([example.person * len(scenes) + scene for scene, example in chosen])
        features = net(torch.tensor(looks_of([example for _, example in chosen]), device=device))
        itself = torch.eye(len(person), dtype=torch.bool, device=device)
        same = torch.tensor(person[:, None] == person, device=device) & ~itself
        log_chance = (features @ features.T / TEMPERATURE).masked_fill(itself, -1e4).log_softmax(dim=1)
        optimiser.zero_grad()
        (-(log_chance * same).sum(dim=1) / same.sum(dim=1).clamp(min=1)).mean().backward()
        optimiser.step()
        advance(step + 1)
