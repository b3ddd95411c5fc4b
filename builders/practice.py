"""Records the roll-outs that the project's practice mode replays, from a search that never stops one."""

import torch
from safetensors.torch import save_file
from torch import Tensor

from ctgen.course.project.live import setup
from ctgen.course.project.practice import FILE
from ctgen.experiments.adaptive import GUIDE, PROJECT_SAMPLES, PROJECT_TOKENS, never
from ctgen.experiments.guides import guide_named
from ctgen.generation import Run
from ctgen.methods.base import Job
from ctgen.methods.mcts.method import PPLMCTS
from ctgen.methods.mcts.search import Search
from ctgen.methods.mcts.settings import ADAPTIVE_LIMIT
from ctgen.methods.mcts.tree import depth_of, simulations_left

PROMPTS, KEPT = 80, 5000


class Recorder(Search):
    """Keeps each roll-out when its leaf is first backed up."""

    def __init__(self, job: Job) -> None:
        method = PPLMCTS(rollout=ADAPTIVE_LIMIT, stop=never)
        super().__init__(method, job, method.chooser())
        self.batches: list[dict[str, Tensor]] = []

    def back_up(self, b: Tensor) -> None:
        tree, rolling = self.tree, self.rolling
        new = b[tree.visits[b, self.node[b]] == 0]
        leaf, length = self.node[new], self.steps[new]
        written = torch.arange(ADAPTIVE_LIMIT + 1, device=self.device) < length[:, None]
        last_score = tree.log_guide[new, leaf].float().exp()[:, None]
        self.batches.append(
            {
                "request": self.request[new],
                "scores": rolling.answers[new, leaf].float().exp().where(written, last_score),
                "entropy": rolling.entropy[new, leaf] * written[:, :-1],
                "remaining": tree.limit[new] - tree.lengths[new, leaf],
                "length": length,
                "depth": depth_of(tree, new, leaf),
                "visits": tree.visits[new, tree.parent[new, leaf]].long(),
                "budget": simulations_left(tree, new, self.settings.iterations).long(),
            }
        )
        super().back_up(b)


@torch.no_grad()
def main() -> None:
    questions = setup().questions("openings", PROJECT_SAMPLES + PROMPTS)[PROJECT_SAMPLES:]  # in no stored run
    prompts, targets = [q.prompt for q in questions], [q.even for q in questions]
    guide = guide_named(setup(), GUIDE)
    recorder = Recorder(Run(setup().lm, guide, prompts, targets, None, PROJECT_TOKENS, 0, PROMPTS).job)
    list(recorder.run())
    fields = {
        name: torch.cat([batch[name] for batch in recorder.batches]).cpu() for name in recorder.batches[0]
    }
    order = fields.pop("request").argsort(stable=True)  # which does not depend on the order of the steps
    fields = {name: values[order] for name, values in fields.items()}
    begun = (fields["length"] > 0).nonzero()[:, 0]
    kept = begun[torch.randperm(len(begun), generator=torch.Generator().manual_seed(0))[:KEPT]]
    save_file(
        {name: x[kept] if x.is_floating_point() else x[kept].byte() for name, x in fields.items()}, FILE
    )
    print(f"{len(kept)} of {len(begun)} roll-outs are in {FILE.name}")


if __name__ == "__main__":
    main()
