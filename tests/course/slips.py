"""Plausible slips, as edits to each lesson's own solution: (old text, new text, what the check must say)."""

SLIPS = {
    "with_temperature": [
        ("logits / temperature", "logits * temperature", "multiplied"),
        (".softmax(0)", ".log_softmax(0)", "log-probabilities"),
    ],
    "nucleus": [
        ("ranked.cumsum(0) - ranked", "ranked.cumsum(0)", "crosses top_p"),
        ("kept / kept.sum()", "kept", "Renormalise"),
    ],
    "beam_step": [
        ("scores[:, None] + ", "", "last token alone"),
        ("places // vocabulary, places % vocabulary", "places % vocabulary, places // vocabulary", "swapped"),
    ],
    "cached_step": [
        (" / len(q) ** 0.5", "", "square root"),
        (
            "return weights @ values",
            "return (keys[:-1] @ q / len(q) ** 0.5).softmax(0) @ values[:-1]",
            "itself",
        ),
    ],
    "probability": [("math.prod", "sum", "Multiply"), ("prompt + words[:i]", "prompt", "prompt alone")],
    "posterior": [("p / evidence", "p", "evidence"), ("prior[x] * ", "", "left out the prior")],
    "prefix_value": [
        (" / sum(prior[x] for x in below)", "", "joint"),
        (
            "prior[x] * p_guide[x] for x in below) / sum(prior[x]",
            "p_guide[x] for x in below) / sum(1",
            "plain mean",
        ),
    ],
    "fudge_step": [
        ("values**weight", "values * weight", "exponent"),
        ("return weighted / weighted.sum()", "return (weighted / weighted.sum()).tolist()", "needs a tensor"),
        (" / weighted.sum()", "", "Normalise"),
    ],
    "log_score": [
        ("(1 - alpha) * ", "", "needs its weight"),
        ("alpha * log_guide + (1 - alpha)", "(1 - alpha) * log_guide + alpha", "wrong term"),
    ],
    "first_true": [
        ("if not true.any()", "if False", "no proposal is true"),
        ("log_likelihood.masked_fill(~true, -torch.inf).argmax()", "true.nonzero()[0]", "first in the list"),
    ],
    "chances": [
        ("log_scores.softmax(0)", "log_scores.exp() / log_scores.exp().sum()", "underflowed"),
        (".softmax(0)", " / log_scores.sum()", "normalised the logs"),
        (".softmax(0)", ".softmax(0).numpy()", "you return a NumPy array"),
    ],
    "break_even": [
        ("return likelihood_loss", "return guide_gain", "1 - α"),
        ("likelihood_loss + ", "", "Solve"),
    ],
    "accuracy": [
        ("(probs.argmax(1) == targets)", "probs[range(len(probs)), targets]", "mean probability"),
        ("probs.argmax(1) == targets", "probs[range(len(probs)), targets] > 0.5", "three classes"),
    ],
    "perplexity": [("-text", "text", "sign"), (".mean().exp()", ".exp().mean()", "one wild text")],
    "overlap": [
        ("most |=", "most +=", "maximum"),
        ("(count(words) & most).total()", "sum(k for g, k in count(words).items() if g in most)", "Clip"),
    ],
    "bootstrap": [("2.5, 97.5", "5, 95", "90%"), (".mean(1)", ".mean(0)", "wrong axis")],
    "class_loss": [(" / lengths[:, None]", "", "length"), (" + bias", "", "bias"), ("scale * ", "", "scale")],
    "next_posterior": [
        ("(length + 1)", "length", "new token too"),
        ("softmax(0)", "softmax(1)", "vocabulary"),
    ],
    "survivors": [(" - weighted[order]", "", "crosses ρ"), (" | (posterior >= tau)", "", "always survive")],
    "bag_loss": [(".logsumexp(1)", ".sum(1)", "summed the logs"), ("-log_q", "log_q", "sign")],
    "normalised_step": [
        ("norm(dim=1, keepdim=True)", "norm()", "couples"),
        ("-step_size", "step_size", "uphill"),
    ],
    "fuse": [
        (".log_softmax(1)", "", "Renormalise"),
        (
            "log_q + (1 - fusion) * log_p).log_softmax(1)",
            "log_q.exp() + (1 - fusion) * log_p.exp()).log()",
            "geometric",
        ),
    ],
    "puct_score": [
        ("(1 + child.visits)", "(child.visits or 1)", "by n, not 1 + n"),
        ("child.value ", "child.value_sum ", "their mean"),
        ("(1 + child.visits)", "child.visits", "ZeroDivisionError"),
    ],
    "expand": [
        (" if probs[token] > 0", "", "probability 0"),
        (
            "Node(token, probs[token])",
            "Node(token, probs[token] / sum(probs[t] for t in best))",
            "renormalised",
        ),
    ],
    "roll_out": [
        ("if ends(text)", "if False", "past the end"),
        ("probs = next_probs(text)", "probs = probs if _ else next_probs(text)", "first distribution"),
        ("text = text + ", "text += ", "changes its arguments"),
    ],
    "back_up": [("in path:", "in path[-1:]:", "Only the leaf"), ("value_sum +=", "value_sum =", "replaced")],
    "puct_scores": [(".clamp(min=1)", "", "0 / 0"), (".sum(-1, keepdim=True)", ".sum()", "whole batch")],
    "descend": [(".any()", ".all()", "first row"), ("node = root", "node = 0 * root", "node 0")],
    "on_path": [
        (
            "device=leaf.device), leaf",
            "device=leaf.device), parent[range(len(leaf)), leaf]",
            "leaf is on the path",
        ),
        (
            "row, node = row[node >= 0], node[node >= 0]",
            "row = row[: len(row) * bool((node >= 0).any())]",
            "node -1",
        ),
    ],
    "child_slots": [
        ("lengths[:, None]", "lengths[:, None] - 1", "parent's own slot"),
        (
            "slots.scatter(1, lengths[:, None], new[:, None])",
            "torch.cat([slots[:, :-1], new[:, None]], 1)",
            "last column",
        ),
    ],
    "simulations_left": [
        ("(root_visits - 1)", "root_visits", "One short"),
        ("iterations - (root_visits - 1)", "torch.full_like(root_visits, iterations)", "Subtract the"),
    ],
    "lead_is_safe": [("> left", ">= left", "draw"), ("first - second", "first", "second child")],
    "sharpen": [("* factor", "/ factor", "softens"), ("probs.log()", "probs", "logs first")],
    "gains": [
        ("rows - rows[0]", "rows[0] - rows", "reversed"),
        ("rows[0]", "rows[0].mean()", "own baseline"),
    ],
    "flip_test": [
        ("abs(flipped) >= abs(differences.mean())", "flipped >= differences.mean()", "one-sided"),
        (">=", ">", "ties"),
    ],
    "frontier": [
        ("no_worse & better", "no_worse", "beats itself"),
        ("[:, None]) | (", "[:, None]) & (", "ties on one"),
    ],
    "thresholds": [
        ("[:, -1]", "[:, 0]", "latest score"),
        (">= high", "> high", "given"),
        ("(latest >= high) | (latest <= low)", "((latest >= high) | (latest <= low)).float()", "of booleans"),
        (") | (", ") & (", "either test"),
    ],
    "good_leader": [
        ("visits.argmax", "value.argmax", "most visited"),
        ("visits.sum(1)", "visits.amax(1)", "all the children"),
    ],
    "first_stop": [
        ("torch.where(answers.any(1), first, limit)", "first", "never stopped"),
        (" * every", "", "counts questions"),
    ],
    "price": [(".ceil() + 1", ".ceil()", "one score"), (".ceil()", ".floor()", "Round up")],
    "reweigh": [
        ("after / before", "after", "score before"),
        ("weights / weights.sum()", "weights", "sum to 1"),
    ],
    "effective_size": [
        ("weights.sum() ** 2", "1", "sum to 1"),
        ("weights.sum() ** 2", "weights.sum()", "on top"),
    ],
    "distance": [(" / 2", "", "Halve"), ("{*p, *q}", "p", "only in the second")],
    "without": [(".lower()", "", "capital"), ("penalty **", "penalty *", "raise it")],
    "find_plan": [(" if places[key] >= 0", "", "Leave out"), (".lower()", "", "any case")],
    "viterbi": [
        ("labels[::-1]", "labels", "Reverse"),
        ("+ transitions", "+ transitions.T", "other way round"),
    ],
    "log_normaliser": [
        ("+ transitions", "+ transitions.T", "other way round"),
        ("+ transitions", "+ 0", "leaves out"),
    ],
    "decode": [
        (
            "input_ids = input_ids.new_tensor([[token]])",
            "input_ids = torch.cat([input_ids, input_ids.new_tensor([[token]])], 1)",
            "only the new one",
        ),
        ("model(input_ids, cache)", "model(input_ids, new_cache())", "cache once"),
        ("token == end", "False", "end token"),
    ],
    "train_cc_lm": [
        ("optimiser.zero_grad()", "pass", "zero_grad"),
        ("optimiser.step()", "pass", "does not change"),
    ],
    "pplm_step": [("gradient[..., :-5, :] = 0", "pass", "five positions"), ("0.01 * kl", "0", "KL term")],
    "search": [
        ("roll_out(tokens, rollout,", "roll_out(tokens, 0,", "after its roll-out"),
        ("total = 1 + ", "total = 9 + ", "is wrong"),
        ("back_up(path,", "back_up(path[1:],", "answer.visits should be"),
    ],
    "ppl_mcts": [
        ("root.most_visited()", "max(root.children, key=lambda c: c.value)", "most visited"),
        ("while not", "if not", "shape"),
    ],
    "roll_out_all": [
        ("is_end(new)", "new < 0", "end token"),
        ("tokens.clone(), l", "tokens, l", "changes its arguments"),
    ],
    "simulate": [
        (" & active[:, None]", "", "arguments[0].visits[1][0] should be"),
        ("active & ~tree.ends[rows, last]", "active", "gets no child"),
    ],
    "write_all": [
        ("tree.parent[rows, tree.root] = -1", "pass", "no parent"),
        ("if not keep", "if False", "bare root"),
        ("column += 1", "column = 1", "holds a node already"),
    ],
    "best_of": [("[:, :n]", "", "first n"), ("argmax", "amax", "where they are")],
    "rlhf_objective": [("- beta", "+ beta", "penalty"), ("beta * kl", "kl", "β is missing")],
    "dpo_loss": [
        (" - log_p)", ")", "reference model"),
        ("implied[winners] - implied[losers]", "implied[losers] - implied[winners]", "swapped"),
    ],
    "fit_value_head": [
        ("states @", "states[:, -1:] @", "Every prefix"),
        ("optimiser.zero_grad()", "pass", "zero_grad"),
    ],
    "steer_logits": [
        ("torch.full_like(logits, -torch.inf)", "logits", "not scored"),
        ("weight * ", "", "ω is missing"),
    ],
}
