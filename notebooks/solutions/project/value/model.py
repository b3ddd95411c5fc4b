"""Predicts the score at the end of a roll-out from the text before it, with no run of the LM.

A greedy roll-out of this small LM depends mostly on the last two tokens: after "is a" it praises, and after
"did not" it complains. So one weight for the last token, and one for the last pair, say how it will go.
"""

import torch

VOCABULARY, PAIRS, TOKENS = 4096, 2**15, 10  # pairs share a table by a hash; a roll-out's length


class LookAhead(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.trend = torch.nn.Parameter(torch.zeros(2))
        self.token = torch.nn.Parameter(torch.zeros(VOCABULARY))
        self.pair = torch.nn.Parameter(torch.zeros(PAIRS))

    def forward(self, score, before_last, last, length, remaining, target):
        """Six tensors [M] about the text so far -> the logit of the target after a roll-out, [M]."""
        sign = 2 * target - 1  # the weights are for "positive", which is label 1
        now, room = sign * score.logit(1e-6), remaining.clamp(max=TOKENS)
        share = room / (length + room)  # the guide takes a mean over tokens, and this part is still unwritten
        words = self.token[last] + self.pair[(last * 4099 + before_last) % PAIRS]
        return sign * (now + share * (self.trend[0] * now + self.trend[1] + words))
