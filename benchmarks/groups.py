"""The audit against models whose groups are known by construction: groups.py [MODELS] [FIRST SEED]"""

import math
import random
import sys
import time
from collections import Counter, defaultdict
from itertools import pairwise

import torch
from sympy.combinatorics import Permutation, PermutationGroup

import permlab

WIDTH, MOST_AVERAGED = 6, 200


def cycle(length, places):
    order = list(range(length))
    for place, source in zip(places, [*places[1:], places[0]], strict=True):
        order[place] = source
    return order


def cyclic(source):
    length = source.randint(4, 64)
    return [cycle(length, range(length))], [(0, 1)]


def dihedral(source):
    (turn,), links = cyclic(source)
    return [turn, list(range(len(turn)))[::-1]], links


def blocks(source):
    length = source.randint(4, 64)
    cuts = [0, *sorted(source.sample(range(1, length), source.randint(1, min(8, length - 1)))), length]
    runs = [range(start, stop) for start, stop in pairwise(cuts)]
    return [cycle(length, each) for run in runs for each in (run, run[:2])], None


def chunks(source):
    """Blocks of one size, which may also change places."""
    size, count = source.randint(2, 4), source.randint(2, 16)
    length, places = size * count, torch.arange(size * count).view(count, size)
    moves = [places.roll(1, 0), places[cycle(count, [0, 1])]]
    return [cycle(length, range(size)), cycle(length, [0, 1]), *(each.flatten().tolist() for each in moves)], None


def grid(source):
    """Mirrors and turns, shifts that wrap round, or both."""
    height = source.randint(2, 8)
    places = torch.arange(height * source.choice([height, source.randint(2, 8)])).view(height, -1)
    mirrors = [places.flip(0), places.flip(1), *[places.T] * (places.shape[1] == height)]
    shifts = [places.roll(1, 0), places.roll(1, 1)]
    moves = source.choice([mirrors, mirrors, shifts, mirrors + shifts])
    return [each.flatten().tolist() for each in moves], None


def random_generators(source):
    """Two or three that make a group small enough to average over. Each acts alike on a few copies of some points."""
    while True:
        length = source.randint(4, 64)
        points = source.randint(2, min(8, length))
        copies, generators = source.randint(1, length // points), []
        for _ in range(source.randint(1, 3)):
            move = source.sample(range(points), points)
            generators.append([copy * points + at for copy in range(copies) for at in move])
            rest = range(copies * points, length)
            generators[-1] += rest[::-1] if source.random() < 0.3 else rest
        if group_of(generators).order() <= MOST_AVERAGED:
            return generators, None


def group_of(generators):
    return PermutationGroup([Permutation(each) for each in generators])


def orbits_of_pairs(generators):
    """(length, length): equal for pairs that the group takes to each other."""
    length = len(generators[0])
    numbers, before = torch.arange(length**2).view(length, length), None
    while before is None or not numbers.equal(before):
        before = numbers
        for move in generators:
            numbers = numbers.minimum(numbers[move][:, move])
    return numbers


def averaged(generators, pool):
    """A random network, pooled over the whole group."""
    members = torch.tensor(list(group_of(generators).generate(af=True)))
    first, second = torch.randn(members.shape[1] * WIDTH, 16) / members.shape[1] ** 0.5, torch.randn(16, 4)
    return lambda x: pool((x[:, members].flatten(2) @ first).tanh() @ second, 1)


def attention(generators, pool):
    """With a random bias and weight for each orbit of pairs. The groups that get it are those that their pairs fix."""
    orbits = orbits_of_pairs(generators)
    bias, weight = torch.randn(2, orbits.numel())[:, orbits]
    return lambda x: pool((((x @ x.mT / WIDTH + bias).softmax(2) * weight) @ x + x).tanh(), 1)


def local(generators, links, pool):
    """Each element meets its neighbours alone."""
    orbits, mix = orbits_of_pairs(generators), torch.randn(WIDTH, WIDTH)
    neighbours = sum((orbits == orbits[link]).float() for link in links)
    return lambda x: pool((x + neighbours @ x @ mix).tanh(), 1)


def case(seed):
    """A family's name, a model, an example, and its true group."""
    source, family = random.Random(seed), FAMILIES[seed % len(FAMILIES)]
    torch.manual_seed(seed)
    generators, links = family(source)
    length = len(generators[0])
    if source.random() < 0.4:  # the same group on places in no telling order
        order = source.sample(range(length), length)
        generators = [[order.index(move[at]) for at in order] for move in generators]
        links = links and [(order.index(one), order.index(other)) for one, other in links]
    pool = source.choice([torch.mean, torch.mean, torch.amax, lambda hidden, axis: hidden])
    if family is random_generators or (group_of(generators).order() <= MOST_AVERAGED and source.random() < 0.3):
        network = averaged(generators, source.choice([torch.mean, torch.amax]))
    else:
        network = local(generators, links, pool) if links and source.random() < 0.5 else attention(generators, pool)
    if source.random() < 0.5:
        return family.__name__, network, torch.randn(2, length, WIDTH), group_of(generators)
    # With fewer kinds of tokens than points, two are always equal, and the true group can be larger.
    table = torch.randn(source.choice([8 if family is random_generators else 4, 20, 1000]), WIDTH)
    return family.__name__, lambda x: network(table[x]), torch.randint(len(table), (2, length)), group_of(generators)


def judged(report, truth):
    """Whether the report is decided, a true lower bound, open, or wrong."""
    group = report.group
    swaps = [cycle(group.length, pair) for block in group.blocks for pair in pairwise(block)]
    if not all(truth.contains(Permutation(list(each))) for each in [*swaps, *group.generators]):
        return "wrong"
    if report.decided:
        return "decided" if group.order == truth.order() else "wrong"
    return "at least" if group.known else "open"


FAMILIES = [cyclic, dihedral, blocks, chunks, grid, random_generators]

if __name__ == "__main__":
    count, first = [*map(int, sys.argv[1:]), *(240, 0)[len(sys.argv) - 1 :]]
    torch.set_num_threads(1)
    outcomes, calls, start = defaultdict(Counter), [], time.perf_counter()
    for seed in range(first, first + count):
        name, model, example, truth = case(seed)
        report = permlab.audit(model, example, seed=seed, progress=False)
        outcomes[name][judged(report, truth)] += 1
        calls.append(report.forward_passes)
        if judged(report, truth) != "decided":
            print(f"seed {seed}, {name} of order {truth.order()} at {truth.degree}: {judged(report, truth)}")
        if seed % 5 == 0:  # a function in reorder= only ever gets permutations, so less can be shown
            moved = permlab.audit(model, example, reorder=lambda x, order: x[:, order], length=truth.degree, seed=seed)
            outcomes["any, with reorder="][judged(moved, truth)] += 1
    for name, found in outcomes.items():
        print(f"{name}: {dict(found)}")
    print(f"Calls: {sorted(calls)[math.ceil(count / 2) - 1]} in the median, and {max(calls)} at most")
    print(f"Time: {time.perf_counter() - start:.0f} s")
