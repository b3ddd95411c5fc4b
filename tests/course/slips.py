"""Model-written answers to the exercises, which the checks were not built from.

A slip is an edit to the lesson's solution: the exercise, the old text and the new text.
"""

SLIPS = [
    ("puct_score", "(1 + child.visits)", "child.visits"),
    ("puct_score", "math.sqrt(total)", "math.sqrt(math.log(total))"),
    ("puct_score", "c_puct * child", "3.0 * child"),
    ("expand", "[:k]", "[: k - 1]"),
    ("expand", "Node(token, probs[token])", "Node(token, probs[token], 1)"),
    ("roll_out", "text = text + ", "text += "),
    ("roll_out", "range(steps)", "range(steps + 1)"),
    ("back_up", "in path:", "in path[:-1]:"),
    ("search", "next_probs(tokens), 50", "next_probs(tokens), 5"),
    ("search", "child, total, c_puct", "child, total, 3.0"),
    ("search", "sum(child.visits for child in node.children)", "node.visits"),
    ("search", "back_up(path,", "back_up(path[1:],"),
    ("search", "problem.next_probs(tokens)", "problem.next_probs(text)"),
    ("search", " and not problem.ends(tokens)", ""),
    ("search", "tokens = tokens + ", "tokens += "),
    ("search", "range(simulations)", "range(simulations - 1)"),
    ("ppl_mcts", "root.most_visited()", "root.children[0]"),
    ("puct_scores", "visits.sum(-1, keepdim=True)", "visits.sum(1, keepdim=True)"),
    ("descend", "torch.where(below >= 0, below, node)", "below"),
    ("descend", "node = torch.where", "_ = torch.where"),
    ("on_path", "device=leaf.device), leaf", "device=leaf.device), parent[range(len(leaf)), leaf]"),
    ("roll_out_all", "tokens.clone(), l", "tokens, l"),
    ("roll_out_all", "tokens[rows, lengths[rows]] = new", "tokens[rows, lengths[rows] - 1] = new"),
    (
        "simulate",
        "descend(child.gather(2, best[..., None])[..., 0], tree.root)",
        "descend(child.gather(2, best[..., None])[..., 0], torch.zeros_like(rows))",
    ),
    ("simulate", "tree.prior[:, :new], tree.c_puct", "tree.prior[:, :new], 2.0"),
    ("simulate", "tree.parent[b, new] = parent", "pass"),
    ("simulate", "tree.score[rows, leaf, None]", "tree.score[rows, last, None]"),
    ("simulate", "k = best[b, parent]", "k = best[b, tree.root[b]]"),
    ("write_all", "        if not keep:", "        column = 0\n        if not keep:"),
    ("write_all", "tree.visits[rows, tree.root] = 1", "tree.visits[rows, tree.root] = 0"),
]

RIGHT = [
    (
        "nucleus",
        """
def nucleus(probs, top_p):
    kept, held = torch.zeros_like(probs), 0.0
    for token in sorted(range(len(probs)), key=lambda i: -probs[i]):
        kept[token] = probs[token]
        held += float(probs[token])
        if held >= top_p:
            break
    return kept / held""",
    ),
    (
        "posterior",
        """
def posterior(prior, p_guide):
    evidence = sum(prior[y] * p_guide[y] for y in prior)
    return {x: prior[x] * p_guide[x] / evidence for x in sorted(prior)[::-1]}""",
    ),
    (
        "flip_test",
        """
def flip_test(differences, signs):
    return sum(abs(row @ differences) >= abs(sum(differences)) for row in signs) / len(signs)""",
    ),
    (
        "search",
        """
def search(text, problem, simulations, c_puct, rollout):
    def visit(node, tokens):
        if node.visits == 0 or problem.ends(tokens):
            score = problem.score(roll_out(tokens, rollout, problem.next_probs, problem.ends))
        else:
            node.children = node.children or expand(problem.next_probs(tokens), 50)
            child = max(node.children, key=lambda each: puct_score(each, node.visits, c_puct))
            score = visit(child, [*tokens, child.token])
        back_up([node], score)
        return score

    root = Node(text[-1], 1.0, 1)
    for _ in range(simulations):
        visit(root, text)
    return root""",
    ),
    (
        "simulate",
        """
def simulate(tree, active, new):
    leaves, growing = {}, []
    for b in active.nonzero()[:, 0].tolist():
        node = int(tree.root[b])
        while not tree.ends[b, node]:
            child = tree.child[b, node]
            facts = tree.value_sum[b, child], tree.visits[b, child], tree.prior[b, node]
            k = int(puct_scores(*facts, tree.c_puct).argmax())
            if child[k] < 0:
                tree.child[b, node, k], tree.parent[b, new] = new, node
                growing.append((b, node, int(tree.child_token[b, node, k])))
                node = new
                break
            node = int(child[k])
        leaves[b] = node
    if growing:
        b, parent, token = torch.tensor(growing).T
        tree.grow(tree, b, parent, new, token)
    for b, node in leaves.items():
        score = tree.score[b, node]
        while node >= 0:
            tree.visits[b, node] += 1
            tree.value_sum[b, node] += score
            node = int(tree.parent[b, node])""",
    ),
    (
        "reinforce_loss",
        """
def reinforce_loss(log_likelihood, rewards):
    loss, S = 0, len(rewards)
    for i in range(S):
        others = torch.cat([rewards[:i], rewards[i + 1 :]]).mean()
        loss = loss + (others - rewards[i]) * log_likelihood[i] / S
    return loss""",
    ),
]
