"""Assigning a batch's attempts to fresh instances of a program, and detecting state that outlives an instance."""

import secrets
import threading
from collections import Counter, defaultdict
from collections.abc import Hashable

from evalharness.model import AttemptSpec, Trace
from evalharness.targets.applications.program import MAX_HASH_SEED, Instance, ProgramClient


class FreshLease:
    """A context manager that `attempt_count` attempts enter, each for all of its turns."""

    def __init__(self, instance: Instance, generation: int) -> None:
        self.generation = generation  # how many attempts at the same case and variant precede these in the batch
        self.attempt_count = 0
        self._instance = instance
        self._lock = threading.Lock()

    def __enter__(self) -> Instance:
        return self._instance

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self.attempt_count -= 1
            is_last = not self.attempt_count
        if is_last:
            self._instance.close()


class FreshStatePlanner:
    """Plans one batch. The two attempts of a pair get the same hash seed, and a case's other pairs get others."""

    def __init__(self) -> None:
        self._attempt_counts = Counter[tuple[str, str]]()
        self._seeds: defaultdict[Hashable, int] = defaultdict(lambda: 1 + secrets.randbelow(MAX_HASH_SEED))
        self._leases: dict[Hashable, FreshLease] = {}

    def lease_shared(self, client: ProgramClient, spec: AttemptSpec) -> FreshLease:
        """Return the instance of the variant's nth attempt at every case, so that a batch needs few process starts."""
        generation = self._attempt_counts[spec.case_id, spec.variant]
        self._attempt_counts[spec.case_id, spec.variant] += 1
        key = (client, spec.variant, generation)
        if key not in self._leases:
            self._leases[key] = FreshLease(client.create_fresh_instance(self._seeds[generation]), generation)
        self._leases[key].attempt_count += 1
        return self._leases[key]

    def lease_exclusive(self, client: ProgramClient, spec: AttemptSpec) -> FreshLease:
        """Return an instance for this attempt alone."""
        seed = self._seeds[object() if spec.pair is None else (spec.case_id, spec.pair)]
        lease = FreshLease(client.create_fresh_instance(seed), 0)
        lease.attempt_count = 1
        return lease


class ExternalCacheDetector:
    """Detects a cache outside the sandbox, such as Redis, which gives one variant the outputs of the other."""

    def __init__(self) -> None:
        self._generated_hashes: set[int] = set()  # of each case and output for which a model was called

    def is_cache_hit(self, case_id: str, trace: Trace, *, is_fresh: bool) -> bool:
        """Record `trace`, and return whether a fresh instance repeated a model's output without calling a model."""
        output_hash = hash((case_id, trace.display_text))
        if trace.has_model_call:
            self._generated_hashes.add(output_hash)
            return False
        return is_fresh and not trace.traffic.has_unread_calls and output_hash in self._generated_hashes
