"""TRANSITION"""

from typing import Any


def can_be_audited(step: Any, flow: Any) -> Any:
    return step.can_be_audited(flow)


def save_bad_records(store: Any, table: Any, step: Any, flow: Any, bad: Any) -> None:
    step.save_bad_records(store, table, flow, bad)


def known_bad_records(store: Any, table: Any, step: Any, flow: Any) -> Any:
    return step.known_bad_records(store, table, flow)
