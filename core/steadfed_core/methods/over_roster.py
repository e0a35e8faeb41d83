"""`defence.over: roster`: a method's round on every client's last reply, instead of on the cohort's."""

from dataclasses import replace

from steadfed_core.deferred import torch
from steadfed_core.methods.base import Method
from steadfed_core.methods.values import Replies, State, Step
from steadfed_core.schedules.base import When

LAST_REPLIES = "momenta"  # among the state's tensors: one row for each client, zero until it is heard


def with_room_for(state: State, clients: int) -> State:
    return replace(state, tensors={**state.tensors, LAST_REPLIES: state.x.new_zeros(clients, len(state.x))})


def advance_over_roster(method: Method, state: State, replies: Replies, rows: list[int], when: When) -> Step:
    """`rows` are the places on the roster of those who replied. Their replies are stored in place."""
    kept = state.tensors[LAST_REPLIES]
    kept.index_copy_(0, torch.tensor(rows, device=kept.device), replies.vectors[: len(rows)])
    everyone = kept if method.clip is None else kept.clone()
    step = method.advance(state, replace(replies, vectors=everyone, count=len(everyone), expendable=False), when)
    return replace(step, clipped=[step.clipped[row] for row in rows], distances=[step.distances[row] for row in rows])
