"""The process that `rattler_calls` starts. No other module imports py-rattler."""

import asyncio
import hashlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import rattler
from rattler.networking.middleware import AuthenticationMiddleware, RetryMiddleware
from rattler.package_streaming import download_to_path

from surefoot.conda import activation
from surefoot.conda.platforms import this_platform
from surefoot.conda.requests import Answer, BadEnvironment, Install, Solve, Wanted
from surefoot.protocol import codec
from surefoot.spec.conda import ACTIVATE, CondaPackage
from surefoot.spec.text import from_bytes

# A solution must also run on other machines than the submitter's, so it assumes an old system
# (that of RHEL 8), no GPU and no special CPU.
_GLIBC, _LINUX = (2, 28), "4.18"
_DOWNLOADS_AT_ONCE = 8
_REQUEST_SECONDS = 3600
_SCRIPT_OUTPUT_BYTES = 1500
_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]+(?=@)|(?<=/t/)[\w-]+")


def main() -> None:
    (request,) = codec.decode(sys.stdin.buffer.readline(), list[Solve | Install])
    threading.Thread(target=_end_with_caller, daemon=True).start()
    work = _solve_all(request) if isinstance(request, Solve) else _install_or_explain(request)
    sys.stdout.buffer.write(codec.encode(asyncio.run(work)) + b"\n")
    sys.stdout.buffer.flush()
    os._exit(0)  # The library's threads may still be running while Python shuts down.


def _end_with_caller() -> None:
    os.read(0, 1)
    os.killpg(0, signal.SIGKILL)


def _failure(error: Exception) -> Answer:
    return Answer(error=_CREDENTIALS.sub("***", str(error)).strip() or repr(error))


def _client() -> rattler.Client:
    return rattler.Client([RetryMiddleware(), AuthenticationMiddleware()], timeout=_REQUEST_SECONDS)


def _url_of(channel: str) -> str:
    """Return a channel's URL, with a trailing slash."""
    if "://" in channel:
        return channel.rstrip("/") + "/"
    if alias := os.environ.get("CONDA_CHANNEL_ALIAS"):
        if "://" not in alias:
            raise BadEnvironment("CONDA_CHANNEL_ALIAS must be a URL, such as file:///data/mirror")
        return f"{alias.rstrip('/')}/{channel}/"
    return str(rattler.Channel(channel).base_url)


async def _solve_all(request: Solve) -> list[Answer]:
    gateway = rattler.Gateway(Path(request.scratch), client=_client())
    answers = []
    for wanted in request.wanted:
        try:
            answers.append(Answer(await _solve(wanted, gateway)))
        except Exception as error:  # The library's errors have no common base class.
            answers.append(_failure(error))
    return answers


async def _solve(wanted: Wanted, gateway: rattler.Gateway) -> tuple[CondaPackage, ...]:
    channels = {name: rattler.Channel(_url_of(name)) for name in wanted.channels}
    specs = []
    for spec in wanted.specs:
        channel, separator, rest = spec.rpartition("::")
        specs.append(rattler.MatchSpec(f"{_url_of(channel)}::{rest}" if separator else spec))
    records = await rattler.solve(
        list(channels.values()),
        specs,
        gateway,
        [rattler.Subdir(wanted.platform), rattler.Subdir("noarch")],
        virtual_packages=_virtual_packages(wanted.platform),
        channel_relations="disabled",
    )
    names = {channel.base_url.rstrip("/"): name for name, channel in channels.items()}
    packages = []
    for record in records:
        if not (checksum := record.sha256 or record.md5):
            raise BadEnvironment(f"the channel gives no checksum for {record.file_name}")
        channel = names[(record.channel or "").rstrip("/")]
        packages.append(
            CondaPackage(
                record.name.normalized,
                str(record.version),
                str(record.build),
                checksum.hex(),
                f"{channel}/{record.subdir}/{record.file_name}",
            )
        )
    return tuple(sorted(packages))


def _virtual_packages(platform: str) -> list[rattler.GenericVirtualPackage]:
    own = re.findall(r"\d+", os.confstr("CS_GNU_LIBC_VERSION") or "")[:2]
    glibc = ".".join(map(str, min(_GLIBC, tuple(map(int, own)) or _GLIBC)))
    found = [("__unix", "0", "0")]
    for name, default in (("linux", _LINUX), ("glibc", glibc), ("cuda", "")):
        if version := os.environ.get(f"CONDA_OVERRIDE_{name.upper()}", default):
            found.append((f"__{name}", version, "0"))
    machine = "x86_64" if platform == "linux-64" else platform.removeprefix("linux-")
    found.append(("__archspec", "1", os.environ.get("CONDA_OVERRIDE_ARCHSPEC") or machine))
    return [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString(build)
        )
        for name, version, build in found
    ]


async def _install_or_explain(request: Install) -> list[Answer]:
    try:
        await _install(request)
    except Exception as error:
        return [_failure(error)]
    return [Answer()]


async def _install(request: Install) -> None:
    client, slots = _client(), asyncio.Semaphore(_DOWNLOADS_AT_ONCE)

    async def record_of(package: CondaPackage) -> rattler.RepoDataRecord:
        async with slots:
            archive = await _fetch(package, request, client)
            return await rattler.RepoDataRecord.from_package_archive(archive)

    records = await asyncio.gather(*map(record_of, request.packages))
    # Packages are unpacked for each build, so that no two environments share a file that a job
    # could change, and no two hosts write to one directory.
    await rattler.install(
        records,
        request.prefix,
        cache_dir=Path(request.scratch, "unpacked"),
        platform=rattler.Subdir(this_platform()),
        execute_link_scripts=False,  # The library would go on after a script had failed.
        show_progress=False,
        client=client,
    )
    for record in rattler.PackageRecord.sort_topologically([*records]):
        _run_post_link_script(record, request)


async def _fetch(package: CondaPackage, request: Install, client: rattler.Client) -> Path:
    """Put a package's archive in the scratch directory, and check its checksum."""
    channel, subdir, name = package.location.rsplit("/", 2)
    archive, kept = Path(request.scratch, name), Path(request.archives, package.checksum)
    with suppress(OSError):
        os.link(kept, archive)
        if await asyncio.to_thread(_checksum, archive, package) == package.checksum:
            os.utime(kept)
            return archive
        kept.unlink()
    archive.unlink(missing_ok=True)
    url = f"{_url_of(channel)}{subdir}/{name}"
    try:
        if url.startswith("file://"):
            await asyncio.to_thread(shutil.copyfile, unquote(urlsplit(url).path), archive)
        else:
            await download_to_path(client, url, archive)
    except Exception as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise BadEnvironment(f"cannot download {url}: {cause}") from None
    if (found := await asyncio.to_thread(_checksum, archive, package)) != package.checksum:
        raise BadEnvironment(
            f"checksum mismatch for {url}: expected {package.checksum[:12]}…, got {found[:12]}…"
        )
    with suppress(OSError):  # Keeping the archive only saves another build a download.
        os.makedirs(request.archives, exist_ok=True)
        os.link(archive, kept)
    return archive


def _checksum(archive: Path, package: CondaPackage) -> str:
    with archive.open("rb") as file:
        algorithm = "md5" if len(package.checksum) == 32 else "sha256"
        return hashlib.file_digest(file, algorithm).hexdigest()


def _run_post_link_script(record: rattler.PackageRecord, request: Install) -> None:
    name = record.name.normalized
    if not os.path.exists(script := f"{request.prefix}/bin/.{name}-post-link.sh"):
        return
    variables = {
        **os.environ,
        **activation.variables_for(request.prefix, {}),
        "PREFIX": request.prefix,
        "PKG_NAME": name,
        "PKG_VERSION": str(record.version),
        "PKG_BUILDNUM": str(record.build_number),
    }
    with tempfile.TemporaryFile(dir=request.scratch) as output:
        code = subprocess.call(
            ["bash", "-c", f'{ACTIVATE}exec bash "$0"', script],
            cwd=request.prefix,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        output.seek(max(0, output.seek(0, os.SEEK_END) - _SCRIPT_OUTPUT_BYTES))
        if code:
            raise BadEnvironment(
                f"the post-link script of {name} ended with exit code {code}. Its last output "
                f"was: {from_bytes(output.read()).strip() or '(nothing)'}"
            )
