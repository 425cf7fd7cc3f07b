"""Camera settings, and the file that lists several cameras."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import Field, FilePath, SecretStr, field_validator, model_validator

from crowdtally.errors import UsageError
from crowdtally.scenes.geometry import GEOMETRY_CACHE_SIZE
from crowdtally.scenes.scene import load_scene
from crowdtally.scenes.schema import Name, Scene, reject_duplicate_names
from crowdtally.settings import Settings, read_toml, validate_settings
from crowdtally.streams.sources import STREAM_SCHEMES, get_scheme, is_file, redact_source

CAMERA_FILE_VERSION = 1
MAX_CAMERA_COUNT = GEOMETRY_CACHE_SIZE
STARTUP_TIMEOUT_SECONDS = 10.0  # for a source on the command line, where a URL that never connects is likely mistyped


class Camera(Settings):
    model_config = Settings.model_config | {"hide_input_in_errors": True}

    name: Name
    source: SecretStr  # a path, a URL or a webcam
    certificate: FilePath | None = None  # a PEM file that a TLS source is verified against; None: the trust store
    scene: Scene = Field(default_factory=Scene)
    sample_interval_seconds: float = Field(default=1.0, ge=0, le=86_400)  # 0: every frame
    timeout_seconds: float = Field(default=5.0, ge=0.1, le=3600)  # a live source with no frame for this long is lost
    freeze_timeout_seconds: float | None = Field(default=None, ge=0)  # None: 10 if live, else off; 0: off
    startup_timeout_seconds: float | None = Field(default=None, ge=0)  # None: wait for the first frame indefinitely
    trend_window_seconds: float = Field(default=30.0, gt=0, le=3600)
    fixed_view: bool | None = None  # False: pans and cuts are not gaps. None: True if live or with a scene
    new_view_seconds: float = Field(default=300.0, ge=0)  # how long a changed view must last to be accepted; 0: never

    @property
    def display_source(self) -> str:
        return redact_source(self.source.get_secret_value())

    @property
    def description(self) -> str:
        return self.display_source if self.name in self.display_source else f"{self.name} ({self.display_source})"

    @field_validator("source")
    @classmethod
    def validate_source(cls, source: SecretStr) -> SecretStr:
        if not source.get_secret_value().strip():
            raise ValueError("must not be empty")
        if (scheme := get_scheme(source.get_secret_value())) and scheme not in STREAM_SCHEMES:
            raise ValueError(f"the URL scheme {scheme!r} is not one of {', '.join(STREAM_SCHEMES)}")
        return source

    @field_validator("certificate")
    @classmethod
    def validate_certificate(cls, certificate: Path | None) -> Path | None:
        if certificate:
            from crowdtally.streams.tls import read_certificates

            read_certificates(certificate)
        return certificate


class CameraFile(Settings):
    model_config = Camera.model_config

    version: int = Field(default=CAMERA_FILE_VERSION, ge=1)
    cameras: list[Camera] = Field(min_length=1, max_length=MAX_CAMERA_COUNT)

    @model_validator(mode="after")
    def validate_names(self) -> Self:
        reject_duplicate_names((camera.name for camera in self.cameras), "cameras")
        return self


def resolve_paths(table: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Load the scene of one `[[cameras]]` table. Relative paths start at `directory`."""
    resolved = dict(table)
    source = table.get("source")
    if isinstance(source, int):
        resolved["source"] = f"webcam:{source}"
    elif isinstance(source, str) and (source := source.strip()):
        resolved["source"] = str(directory / source) if is_file(source) else source
    if isinstance(table.get("certificate"), str):
        resolved["certificate"] = directory / table["certificate"]
    if isinstance(table.get("scene"), str):
        resolved["scene"] = load_scene(directory / table["scene"])
    return resolved


def load_cameras(path: str | Path, defaults: dict[str, Any] | None = None) -> list[Camera]:
    """Read a camera file. `defaults` gives the keys that a camera's table omits. Raises a UsageError."""
    path = Path(path)
    values = read_toml(path)
    if isinstance(version := values.get("version"), int) and version > CAMERA_FILE_VERSION:
        raise UsageError(f"{path}: version {version} needs a newer crowdtally; this one reads {CAMERA_FILE_VERSION}")
    tables = values.get("cameras")
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise UsageError(f"{path}: expected [[cameras]] tables, each with a name and a source")
    values["cameras"] = [(defaults or {}) | resolve_paths(table, path.parent) for table in tables]
    return validate_settings(CameraFile, values, str(path)).cameras


def is_camera_file(source: str) -> bool:
    return is_file(source) and source.lower().endswith(".toml")


def list_scene_paths(camera_path: Path) -> list[Path]:
    """Return the scene files that a valid camera file names."""
    scenes = (table.get("scene") for table in read_toml(camera_path)["cameras"])
    return [camera_path.parent / scene for scene in scenes if isinstance(scene, str)]


def collect_cameras(sources: Sequence[str], cameras_path: Path | None, defaults: dict[str, Any]) -> list[Camera]:
    """Return the cameras of a command line, where a source that ends in `.toml` is a camera file."""
    cameras = load_cameras(cameras_path, defaults) if cameras_path else []
    for source in sources:
        if is_camera_file(source):
            cameras += load_cameras(source, defaults)
            continue
        name = redact_source(source)
        name = (Path(name).name if is_file(source) else name.rpartition("://")[2]).strip()
        name = "".join(filter(str.isprintable, name))[:90] or "camera"
        if any(camera.name == name for camera in cameras):
            name += f"-{len(cameras) + 1}"
        values = defaults | {"name": name, "source": source, "startup_timeout_seconds": STARTUP_TIMEOUT_SECONDS}
        cameras.append(validate_settings(Camera, values, redact_source(source)))
    return validate_settings(CameraFile, {"cameras": cameras}, "the command line").cameras
