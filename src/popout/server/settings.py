"""The server's configuration. It imports nothing heavy, because `popout serve --help` reads the defaults."""

from dataclasses import dataclass, field

API_KEY_VARIABLE = "POPOUT_API_KEY"
ARCHIVE_PATH = "/api/archive"
MAX_ARCHIVE_FILES = 500


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Access rules and resource limits. A megabyte is 10**6 bytes."""

    api_key: str | None = field(default=None, repr=False)
    bind_host: str = "localhost"  # the name or address that the server listens on
    is_public: bool = False  # whether the listening address is reachable from other machines
    allowed_hosts: tuple[str, ...] = ()  # accepted Host names, in addition to those that `auth` always accepts
    allowed_origins: tuple[str, ...] = ()  # origins whose pages may call the API; "*" allows any
    max_megabytes: float = 50  # of one request body
    max_total_megabytes: float = 1000  # of the request and response bodies of all pending requests
    max_megapixels: float = 80  # of every uploaded, intermediate or output image
    cache_megabytes: float = 256  # of cached network features; 0 disables the cache
    worker_count: int | None = None  # images processed concurrently; None selects one per core, up to 8
    max_pending_requests: int = 128  # POST requests that are uploading, queued, running or downloading
    io_timeout_seconds: float = 30  # for the request headers, and for a stalled upload or download

    @property
    def max_bytes(self) -> int:
        return round(self.max_megabytes * 1e6)

    @property
    def max_total_bytes(self) -> int:
        return round(self.max_total_megabytes * 1e6)

    @property
    def max_archive_bytes(self) -> int:
        """The body limit of `ARCHIVE_PATH`. Its request and response together use at most half of the total."""
        return max(self.max_bytes, self.max_total_bytes // 4)

    @property
    def max_pixels(self) -> int:
        return round(self.max_megapixels * 1e6)
