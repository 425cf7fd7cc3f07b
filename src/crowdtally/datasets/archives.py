"""Zip archives, and the temporary files that hold their content."""

import shutil
import zipfile
import zlib
from functools import cache
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory, mkdtemp

from crowdtally.errors import DatasetError

MAX_MEMBER_COUNT = 500_000
MAX_EXTRACTED_BYTES = 200 * 2**30
MAX_COMPRESSION_RATIO = 200  # label files reach about 50, and photos 1
RATIO_EXEMPT_BYTES = 256 * 2**20


@cache
def get_temporary_root() -> TemporaryDirectory[str]:
    """Return the directory that is deleted when the process exits."""
    return TemporaryDirectory(prefix="crowdtally-")


def create_temporary_directory() -> Path:
    return Path(mkdtemp(dir=get_temporary_root().name))


def is_temporary(path: Path) -> bool:
    return bool(get_temporary_root.cache_info().currsize) and path.is_relative_to(get_temporary_root().name)


def check_archive_size(path: Path, members: list[zipfile.ZipInfo], output_directory: Path) -> None:
    """Check the declared sizes. They are binding, because zipfile reads no further than a member's declared size."""
    if len(members) > MAX_MEMBER_COUNT:
        raise DatasetError(f"{path}: {len(members):,} files exceed the limit of {MAX_MEMBER_COUNT:,} for an archive")
    byte_count = sum(member.file_size for member in members)
    limit = min(MAX_EXTRACTED_BYTES, max(RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size))
    if byte_count > limit:
        raise DatasetError(f"{path}: expands to {byte_count:,} bytes, over the limit of {limit:,} for this archive")
    if byte_count > shutil.disk_usage(output_directory).free:
        raise DatasetError(f"{path}: {byte_count:,} bytes do not fit in the temporary directory; set TMPDIR")


def extract_archive(path: Path) -> Path:
    """Extract the regular files of a zip archive into a temporary directory that has the archive's name."""
    output_directory = create_temporary_directory() / path.name
    output_directory.mkdir()
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
            check_archive_size(path, members, output_directory)
            for member in members:
                member.filename = member.filename.replace("\\", "/")
                if member.filename.startswith("/") or ".." in PurePosixPath(member.filename).parts:
                    raise DatasetError(f"{path}: the member {member.filename!r} points outside the archive")
                if member.flag_bits & 1:
                    raise DatasetError(f"{path}: the archive is encrypted; extract it first")
                archive.extract(member, output_directory)  # writes a symbolic link as a regular file
    except (zipfile.BadZipFile, zlib.error, NotImplementedError, EOFError) as error:
        raise DatasetError(f"{path}: not a readable zip archive: {error}") from error
    return output_directory
