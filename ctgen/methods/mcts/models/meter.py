"""The one place where a search is charged for its questions to the models."""

from collections import defaultdict
from collections.abc import Sequence


class Meter:
    """The evaluations behind one prompt's text.

    A node is charged once for its children, and once for each token and score of its roll-out. A search that
    builds the same node again, as the textbook's does for every token, pays nothing more. Whether an answer
    was remembered or computed ahead changes only the time.
    """

    def __init__(self, proposal_cost: int = 0) -> None:
        self.lm_evals = self.guide_evals = 0
        self.proposal_cost = proposal_cost  # the guide's evaluations behind one node's children
        self._charged: dict[int, set[int]] = defaultdict(set)  # by the length of the node's text

    def children(self, node: Sequence[int]) -> None:
        """Charge for the children of the node that has this text."""
        if self._is_new("children", node, node):
            self.lm_evals += 1
            self.guide_evals += self.proposal_cost

    def token(self, node: Sequence[int], text: Sequence[int]) -> None:
        """Charge for the token after `text`, which is the node's text and its roll-out so far."""
        self.lm_evals += self._is_new("token", node, text)

    def score(self, node: Sequence[int], text: Sequence[int]) -> None:
        """Charge for the guide's score of such a text."""
        self.guide_evals += self._is_new("score", node, text)

    def move_root(self, root: Sequence[int]) -> None:
        """Nodes above the new root never come up again."""
        self._charged.pop(len(root) - 1, None)

    def _is_new(self, kind: str, node: Sequence[int], text: Sequence[int]) -> bool:
        charged, question = self._charged[len(node)], hash((kind, tuple(text)))
        is_new = question not in charged
        charged.add(question)
        return is_new
