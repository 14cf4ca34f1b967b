"""Queries and assumptions, whole or damaged, give a result or a `cfbounds.Error`."""

import math
import re

import numpy as np

from cfbounds import Error, Model
from tests.generators import random_query, random_true_statement, random_world

TOKEN = re.compile(r"'[^']*'|[\w.]+|[<>!]=|\S")
SIGNS = ["+", "-", "*", "/", "=", "!=", "<", ">=", ",", "|", "and", "or"]
TAILS = ["/ 0", "/ P(0)", "* E[3]", "- 1e9", "/ (P(A=0) - P(A=0))", "if", ")"]


def damaged(rng, text):
    """Swap a word or a sign for one of its kind, so that much of the text still parses."""
    tokens = TOKEN.findall(text)
    words = [token for token in tokens if token.isalnum() and token not in SIGNS] + ["2", "0.5"]
    for place in rng.integers(len(tokens), size=rng.integers(3)):
        for kind in (SIGNS, words):
            if tokens[place] in kind:
                tokens[place] = rng.choice(kind)
    return " ".join([*tokens, rng.choice(TAILS) if rng.random() < 0.2 else ""])


def test_damaged_text_is_answered_or_refused():
    answered = 0
    for seed in range(150):
        rng = np.random.default_rng(seed)
        world = random_world(rng, 2 + seed % 2, (2, 2, 3), hidden=seed % 3 > 0, sparse=0.3)
        query = damaged(rng, random_query(rng, world))
        assume = [damaged(rng, random_true_statement(rng, world))] if seed % 4 == 0 else []
        try:
            model = Model(**world.as_graph(world.table(), assume=assume))
            bounds = model.bounds(query, time_limit=0.1)
            assert bounds.lower <= bounds.upper, (seed, query)
            answered += 1
            assert math.isfinite(model.evaluate(query, time_limit=0.1)), (seed, query)
        except Error:
            continue
    assert answered > 30
