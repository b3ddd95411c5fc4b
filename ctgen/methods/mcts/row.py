"""One prompt in the search: its nodes' texts, and how far its simulation has come."""

from dataclasses import dataclass, field

from ctgen.errors import CtgenError
from ctgen.methods.base import Continuation
from ctgen.methods.mcts.models.memory import Memory
from ctgen.methods.mcts.node import Node
from ctgen.methods.mcts.rollout import Leaf
from ctgen.methods.mcts.tree import NONE


@dataclass
class Row:
    number: int  # its row in the tree's tables
    memory: Memory
    nodes: dict[int, Leaf]  # by column
    column: int = 0  # where its last walk stopped
    leaf: Leaf | None = None  # the node that is being valued
    simulations: int = 0  # since its last token
    trees: list[Node] = field(default_factory=list)

    @property
    def node(self) -> Leaf:
        return self.nodes[self.column]

    def take_leaf(self) -> Leaf:
        """End the simulation, and return the node that it valued."""
        leaf, self.leaf = self.leaf, None
        assert leaf is not None
        self.simulations += 1
        if self.simulations > self.memory.settings.iterations:
            raise CtgenError("the search would never end; its back_up must add one visit along the path")
        return leaf

    def move_root(self, column: int, keeps_visits: bool) -> None:
        """Go on from the node in `column`, which holds the chosen token."""
        if column == NONE:
            raise CtgenError("the search chose a child that no simulation has visited")
        self.column, self.simulations = column, 0
        self.memory.move_root(self.node.text)
        if not keeps_visits:
            self.nodes = {column: Leaf(self.memory, self.node.text, ends=self.node.ends)}

    def continuation(self) -> Continuation:
        """The new tokens, and what they cost."""
        memory, meter = self.memory, self.memory.meter
        new = memory.root[len(memory.request.prompt) :]
        return Continuation(list(new), meter.lm_evals, meter.guide_evals, tuple(self.trees))
