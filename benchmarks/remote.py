"""A first pass over data on a server that adds 50 ms to each request, beside the same pass from a disk.

The server runs on this machine and shares its cores. It speaks HTTP, and as much of S3 as reading needs.
"""

import argparse
import asyncio
import contextlib
import functools
import io
import multiprocessing
import os
import socket
import statistics
import tarfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from aiohttp import web
from data import write_photos
from timing import empty_store, scratch_folder, seconds, write_spec

import pipeline_cli
from pipeline_cli.io.locations.remote.direct_requests import DirectRequests

DELAY_SECONDS, PHOTOS, SHARDS, PAGE, ROUNDS = 0.05, 4800, 4, 1000, 3


def serve(folder: Path, listener: socket.socket) -> None:
    files = {str(it.relative_to(folder)): it.read_bytes() for it in sorted(folder.rglob("*")) if it.is_file()}

    def listing(query: dict[str, str]) -> str:
        prefix, first = query.get("prefix", ""), int(query.get("continuation-token", 0))
        names = [name for name in files if name.startswith(prefix)]
        if query.get("delimiter"):
            names = sorted({prefix + "".join(name.removeprefix(prefix).partition("/")[:2]) for name in names})
        last = first + int(query.get("max-keys", PAGE))
        rows = [
            f"<Contents><Key>{name}</Key><Size>{len(files[name])}</Size><ETag>1</ETag></Contents>"
            if name in files
            else f"<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>"
            for name in names[first:last]
        ]
        more = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{last}</NextContinuationToken>"
        return f"<R><KeyCount>{len(rows)}</KeyCount>{''.join(rows)}{more * bool(names[last:])}</R>"

    async def answer(request: web.BaseRequest) -> web.Response:
        await asyncio.sleep(DELAY_SECONDS)
        if "list-type" in request.query:
            return web.Response(text=listing(dict(request.query)))
        if (content := files.get(request.path.removeprefix("/data/"))) is None:
            return web.Response(status=200 if request.path == "/data" else 404)
        headers = {"ETag": "1", "Accept-Ranges": "bytes", "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
        if "Range" not in request.headers:
            return web.Response(body=content, headers=headers)
        wanted = request.http_range
        headers["Content-Range"] = f"bytes {wanted.start}-{wanted.stop - 1}/{len(content)}"
        return web.Response(status=206, body=memoryview(content)[wanted], headers=headers)

    async def forever() -> None:
        await (await asyncio.get_running_loop().create_server(web.Server(answer), sock=listener)).serve_forever()

    asyncio.run(forever())


@contextlib.contextmanager
def server(folder: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
        process = multiprocessing.get_context("fork").Process(target=serve, args=(folder, listener), daemon=True)
        process.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        process.kill()


def write_data(folder: Path, photos: list[Path]) -> None:
    (folder / "photos").mkdir(parents=True)
    names = [f"photos/{number}.jpg" for number in range(PHOTOS)]
    (folder / "list.csv").write_text("\n".join(["path", *names]))
    for shard in range(SHARDS):
        with tarfile.open(folder / f"{shard}.tar", "w") as archive:
            for number in range(shard, PHOTOS, SHARDS):
                member, content = tarfile.TarInfo(f"{number}.jpg"), photos[number % len(photos)].read_bytes()
                member.size = (folder / names[number]).write_bytes(content)
                archive.addfile(member, io.BytesIO(content))


def first_pass(spec: Path) -> float:
    empty_store()
    return seconds(lambda: deque(pipeline_cli.load(spec).loader(), maxlen=0))


def without_direct_requests(spec: Path) -> float:
    """The same by the general way to fetch alone, which shows what the fast path is worth."""
    with mock.patch.object(DirectRequests, "begin", return_value=None):
        return first_pass(spec)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="Class folders of JPEGs, in place of generated ones.")
    own = parser.parse_args().folder
    with scratch_folder() as scratch:
        if not own:
            write_photos(scratch / "drawn", 100)
        write_data(scratch / "data", sorted((own or scratch / "drawn").glob("*/*.jpg")))
        with server(scratch / "data") as url:
            settings = {"ENDPOINT_URL": url, "ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b", "DEFAULT_REGION": "c"}
            os.environ |= {f"AWS_{name}": value for name, value in settings.items()}
            cases = {
                "JPEGs": ("manifest", "list.csv", "decode", {"drop": ["path"]}),
                "tar shards": (
                    "webdataset",
                    f"{{0..{SHARDS - 1}}}.tar",
                    {"decode": {"field": "jpg"}},
                    {"drop": ["jpg"]},
                ),
            }
            for title, (kind, name, *steps) in cases.items():
                steps += [{"resize": 224}, "shuffle", {"batch": 64}]
                roots = {"disk": scratch / "data", "HTTP": f"{url}/data", "S3": "s3://data"}
                specs = {it: write_spec(scratch / f"{it}.yaml", kind, f"{roots[it]}/{name}", *steps) for it in roots}
                timers = {place: functools.partial(first_pass, spec) for place, spec in specs.items()}
                for place in ("HTTP", "S3") if kind == "manifest" else ():
                    timers[f"{place}, with no direct requests"] = functools.partial(
                        without_direct_requests, specs[place]
                    )
                rounds = [{place: timer() for place, timer in timers.items()} for _ in range(ROUNDS)]
                for place in timers:
                    speed = PHOTOS / statistics.median(times[place] for times in rounds)
                    ratio = statistics.median(times["disk"] / times[place] for times in rounds)
                    print(f"{title} from {place}: {speed:,.0f}/s, {ratio:.2f}x")
