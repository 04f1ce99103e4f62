"""The allocator's books, in the shapes of PyTorch's statistics and snapshots."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .. import _native

_NOTHING = (0, 0, 0, 0)


def stats(device: int) -> dict[str, Any]:
    if not 0 <= device < torch.cuda.device_count():
        raise RuntimeError(f"there is no device cuda:{device}")
    books = _native.allocator_stats(device)
    current, peak, added, removed = books["allocated_bytes"]
    active = current + books["pending_bytes"]
    gauges = {
        "allocation": books["blocks"],
        "active": books["blocks"],
        "segment": books["chunks"],
        "requested_bytes": books["requested_bytes"],
        "allocated_bytes": books["allocated_bytes"],
        "active_bytes": (active, max(peak, active), added, max(removed - active + current, 0)),
        "reserved_bytes": books["reserved_bytes"],
        "inactive_split": _NOTHING,
        "inactive_split_bytes": _NOTHING,
    }
    return {
        **{name: _by_pool(levels) for name, levels in gauges.items()},
        "oversize_allocations": _gauge(_NOTHING),
        "oversize_segments": _gauge(_NOTHING),
        "reserved_bytes_by_private_pools": {},
        "max_split_size": -1,
        "num_alloc_retries": books["recoveries"],
        "num_device_alloc": books["driver_allocations"],
        "num_device_free": books["driver_frees"],
        "num_ooms": books["refusals"],
        "num_oom_rejections": 0,
        "num_sync_all_streams": 0,
        "num_spills": books["spills"],
        "spilled_bytes": books["spilled_bytes"],
    }


def _by_pool(levels: Sequence[int]) -> dict[str, dict[str, int]]:
    return {"all": _gauge(levels), "large_pool": _gauge(levels), "small_pool": _gauge(_NOTHING)}


def _gauge(levels: Sequence[int]) -> dict[str, int]:
    return dict(zip(("current", "peak", "allocated", "freed"), levels, strict=True))


def snapshot(request: Sequence[int] | None = None) -> dict[str, Any]:
    """A segment is a run of mapped memory. `request` may begin with the id of a pool."""
    pool = tuple(request[:2]) if request and any(request[:2]) else None
    segments: list[dict[str, Any]] = []
    latest = None
    for block in _native.allocator_blocks():
        if block["is_spilled"] or pool not in (None, block["pool"]):
            continue
        place = [block[key] for key in ("device", "stream", "pool", "is_small")]
        if latest != (place, block["address"]):
            segments.append(_segment(block))
        latest = place, block["address"] + block["size"]
        _extend(segments[-1], block)
    traces: list[list[object]] = [[] for _ in range(torch.cuda.device_count())]
    return {"segments": segments, "device_traces": traces, "external_annotations": []}


def _segment(first: dict[str, Any]) -> dict[str, Any]:
    return {
        **{key: first[key] for key in ("device", "address", "stream")},
        **dict.fromkeys(("total_size", "allocated_size", "active_size", "requested_size"), 0),
        "segment_type": "small" if first["is_small"] else "large",
        "segment_pool_id": first["pool"],
        "is_expandable": True,
        "frames": [],
        "blocks": [],
    }


def _extend(segment: dict[str, Any], block: dict[str, Any]) -> None:
    shown = {key: block[key] for key in ("address", "size", "requested_size", "state")}
    segment["blocks"].append({**shown, "frames": []})
    segment["total_size"] += block["size"]
    segment["requested_size"] += block["requested_size"]
    segment["active_size"] += block["size"] if block["state"] != "inactive" else 0
    segment["allocated_size"] += block["size"] if block["state"] == "active_allocated" else 0
