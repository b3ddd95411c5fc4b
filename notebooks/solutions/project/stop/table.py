"""How far a short roll-out moves the guide's logit for "positive", by the last two tokens before it."""

VOCABULARY, PAIRS = 4096, 2**15  # pairs share a table by a hash


def pair_of(before_last, last):
    return (last * 4099 + before_last) % PAIRS


def expected_move(table, before_last, last):
    """Token ids, [M] each -> the change of the logit, [M]."""
    return table["token"].to(last.device)[last] + table["pair"].to(last.device)[pair_of(before_last, last)]
