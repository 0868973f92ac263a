"""The cache of network features that makes a further click on the same image fast."""

import asyncio
from collections.abc import Callable, Hashable
from operator import attrgetter
from threading import Lock

from cachetools import TTLCache

from popout.inference import Features
from popout.server.metrics import ServerMetrics

TTL_SECONDS = 300
EXPIRY_INTERVAL_SECONDS = 10


class FeatureCache:
    """A thread-safe LRU cache, bounded in bytes. Entries hold no pixels and expire `TTL_SECONDS` after last use."""

    def __init__(self, max_bytes: int, metrics: ServerMetrics) -> None:
        self._entries: TTLCache[Hashable, Features] = TTLCache(max_bytes, TTL_SECONDS, getsizeof=attrgetter("nbytes"))
        self._lock = Lock()
        self._lookups = metrics.cache_lookups
        metrics.cache_bytes.set_function(self._get_byte_count)

    def get_or_compute(self, key: Hashable, compute_features: Callable[[], Features]) -> Features:
        """Return the features for `key`, which must identify every input of `compute_features`."""
        with self._lock:
            features = self._entries.get(key)
        self._lookups.labels("miss" if features is None else "hit").inc()
        if features is None:
            features = compute_features()
        if features.nbytes <= self._entries.maxsize:
            with self._lock:
                self._entries[key] = features
        return features

    async def expire_periodically(self) -> None:
        """Run until canceled. `TTLCache` alone frees expired entries only when it is accessed."""
        while True:
            await asyncio.sleep(EXPIRY_INTERVAL_SECONDS)
            with self._lock:
                self._entries.expire()

    def _get_byte_count(self) -> float:
        with self._lock:
            return self._entries.currsize
