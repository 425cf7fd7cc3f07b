"""The server's limits."""

from dataclasses import dataclass

MEGABYTE = 1_000_000


@dataclass(frozen=True)
class Limits:
    max_body_bytes: int = 200 * MEGABYTE  # an uncompressed 48-megapixel TIFF has 144 MB
    max_json_bytes: int = 32 * MEGABYTE  # two million labelled points; parsed JSON takes far more memory than its text
    max_pixels: int = 210_000_000  # the largest phone sensors have 200 million
    queue_size: int = 64  # POST requests that are uploading, waiting or running
    max_queued_bytes: int = 1000 * MEGABYTE  # their bodies together; one request is always admitted
    max_running_pixels: int = 100_000_000  # of the images being processed together; a larger image runs alone
    upload_idle_timeout_seconds: float = 30.0
    min_upload_bytes_per_second: int = 10_000  # the mean rate that an upload must keep after the idle timeout
