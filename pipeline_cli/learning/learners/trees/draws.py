"""Turns the draws of a `mix` or a `balance` into weights.

A network meets other records in each epoch, and in the end all. Trees read train once, so one epoch's draw would hide
the rest from them for good.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.stream.balance import Balance


def is_drawn(plan: Plan) -> bool:
    """Not with a `take`, `skip` or `shard`, which asks for only some of what is drawn."""
    if any(node.step.effect == "slice" for node in plan.nodes):
        return False
    return bool(plan.mixture.shares) or any(isinstance(node.step, Balance) for node in plan.nodes)


def each_once(plan: Plan) -> Plan:
    """The plan without its draws."""
    nodes = tuple(node for node in plan.nodes if not isinstance(node.step, Balance))
    return replace(plan, nodes=nodes, result=plan.result.thinned(), only=plan.result.fit_rows if plan.parts else None)


def draw_weights(plan: Plan, positions: np.ndarray) -> np.ndarray:
    """How often the plan draws each of these records, against their mean."""
    # For each `balance` so far: the flow that it is given, and its factor for each position there.
    balances: list[tuple[Flow, np.ndarray]] = []

    def how_often(flow: Flow, rows: np.ndarray) -> np.ndarray:
        times = flow.how_often(flow.source_positions(rows)) if flow.how_often else np.ones(len(rows))
        for given, factors in balances:
            since = replace(flow, expansions=flow.expansions[len(given.expansions) :])
            times = times * factors[since.source_positions(rows)]
        return times

    for node in plan.nodes:
        if isinstance(node.step, Balance):
            (groups, shares), rows = node.step.groups(node.before), node.before.fit_rows
            sizes = np.bincount(groups[rows], how_often(node.before, rows), len(shares))
            balances.append((node.before, (shares / np.where(sizes, sizes, 1))[groups]))
    times = how_often(plan.result, positions)
    return np.asarray(times / (times.mean() or 1), np.float32)
