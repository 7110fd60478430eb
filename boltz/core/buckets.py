"""Objects in a bucket, as a path that offers what a work directory asks of `pathlib.Path`.

A bucket has no folders, locks or renaming. But it replaces an object whole or not at all, and a
reader sees a write as soon as it has ended. fsspec's clients find the credentials, and try a
failed request again.
"""

import contextlib
import dataclasses
import fnmatch
import logging
import posixpath
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from boltz.core.errors import InputError, need

# For each scheme, how to give its client credentials.
SCHEMES = {
    "gs": "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS",
    "s3": "Run `aws configure`, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
}

logging.getLogger("gcsfs").addHandler(logging.NullHandler())  # or it prints what it then raises


class BucketError(OSError):
    """A bucket could not be reached, or failed a request. Its message is complete."""


class Denied(BucketError, PermissionError):
    """A bucket refused the credentials, or there were none."""


class Status(NamedTuple):
    st_mtime: float


@dataclasses.dataclass(frozen=True, order=True)
class BucketPath:
    """It has no `__fspath__`, so that it can never be taken for a local folder `gs:`."""

    scheme: str
    key: str  # with the bucket's name first
    client: Any = dataclasses.field(compare=False, repr=False)

    @classmethod
    def reached(cls, scheme: str, key: str) -> Self:
        """Raises an InputError unless the bucket is there, and can be read."""
        import fsspec

        parts = [part for part in key.split("/") if part]
        if not parts or {".", ".."} & {*parts} or is_pattern(key):  # which a client would expand
            raise InputError(
                f"{scheme}://{key} cannot be used. Write {scheme}://BUCKET/FOLDER, with none of "
                '*, ? and [ in it, and no folder "." or "..".'
            )
        if scheme == "s3":  # gcsfs comes with Orbax
            need("s3fs", f"{scheme}://{key}")
        path = cls(scheme, "/".join(parts), None)
        try:
            with path._asking("read"):
                # Another host may write at any time, so no listing is remembered.
                client = fsspec.filesystem(scheme, use_listings_cache=False)
            path = dataclasses.replace(path, client=client)
            if not path.exists():
                # An account may be confined to its own folder of the bucket.
                with contextlib.suppress(Denied), path._asking("read"):
                    client.ls(parts[0])
        except FileNotFoundError as error:
            raise InputError(
                f"{path}: there is no bucket {parts[0]}. Check its name, or create it first."
            ) from error
        except BucketError as error:
            raise InputError(str(error)) from error
        return path

    def __str__(self) -> str:
        return f"{self.scheme}://{self.key}"

    def __truediv__(self, name: str) -> Self:
        return dataclasses.replace(self, key=f"{self.key}/{name}")

    @property
    def name(self) -> str:
        return posixpath.basename(self.key)

    @property
    def parent(self) -> Self:
        return dataclasses.replace(self, key=posixpath.dirname(self.key) or self.key)

    def with_name(self, name: str) -> Self:
        return self.parent / name

    def exists(self) -> bool:
        return self._kind() is not None

    def is_file(self) -> bool:
        return self._kind() == "file"

    def is_dir(self) -> bool:
        return self._kind() == "directory"

    def stat(self) -> Status:
        with self._asking("read"):
            return Status(self.client.modified(self.key).timestamp())

    def glob(self, pattern: str) -> list[Self]:
        """What lies directly in this folder, under a name that matches."""
        with contextlib.suppress(FileNotFoundError), self._asking("read"):
            names = self._below(self.client.ls(self.key, detail=False))
            return [self / name for name in names if fnmatch.fnmatchcase(name, pattern)]
        return []

    def files(self) -> list[str]:
        """The name of every object in this folder and those within it, as seen from here."""
        with self._asking("read"):
            return [x for x in self._below(self.client.find(self.key)) if not x.endswith("/")]

    def read_bytes(self) -> bytes:
        with self._asking("read"):
            return self.client.cat_file(self.key)

    def write_bytes(self, content: bytes) -> None:
        with self._asking("write"):
            self.client.pipe_file(self.key, content)

    def unlink(self, missing_ok: bool = False) -> None:
        with contextlib.suppress(*[FileNotFoundError] * missing_ok), self._asking("delete"):
            self.client.rm_file(self.key)

    def rmtree(self) -> None:
        with contextlib.suppress(FileNotFoundError), self._asking("delete"):
            self.client.rm(self.key, recursive=True)

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """A folder is there as soon as an object has its name as a prefix."""

    def _kind(self) -> str | None:
        """fsspec's own `exists` and `isdir` answer no when a request fails."""
        with contextlib.suppress(FileNotFoundError), self._asking("read"):
            return self.client.info(self.key)["type"]
        return None

    def _below(self, keys: list[str]) -> list[str]:
        """Without the empty object by which a console marks this folder."""
        return sorted(filter(None, (key[len(self.key) + 1 :] for key in keys)))

    @contextlib.contextmanager
    def _asking(self, verb: str) -> Iterator[None]:
        """The clients raise errors of many kinds, and few of them say which path was meant."""
        try:
            yield
        except Exception as error:
            if isinstance(error, FileNotFoundError) and verb != "write":
                raise FileNotFoundError(f"{self}: there is no such file") from error
            cause = f"Could not {verb} {self} ({type(error).__name__}: {error})."
            if _is_denial(error):
                raise Denied(
                    f"{cause} The credentials are missing, or do not allow that. "
                    f"{SCHEMES[self.scheme]}, for an account that may read, write and delete there."
                ) from error
            raise BucketError(
                f"{cause} Check the network and the bucket, and repeat the command. A run resumes "
                "from the last checkpoint that reached the bucket."
            ) from error


def is_pattern(text: str) -> bool:
    return any(mark in text for mark in "*?[")


def _is_denial(error: Exception) -> bool:
    """As s3fs, botocore and gcsfs report one."""
    return (
        isinstance(error, PermissionError)
        or "Credentials" in type(error).__name__
        or getattr(error, "code", None) == 401
        or str(error).startswith("Forbidden")
    )
