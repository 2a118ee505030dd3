"""A first pass over data on a server that adds 50 ms to each request, beside the same pass from a disk.

The server runs on this machine and shares its cores. It speaks HTTP, and as much of S3 as reading needs.
It refuses a request for S3 that is not signed, but does not check the signature.
"""

import argparse
import asyncio
import contextlib
import functools
import io
import multiprocessing
import os
import socket
import tarfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from aiohttp import web
from data import write_photos
from timing import empty_store, in_turns, print_table, scratch_folder, seconds, write_spec

import pipeline_cli

DELAY_SECONDS = 0.05  # about what S3 takes to begin an answer
PHOTOS = 4800
SHARDS = 4
PAGE = 1000  # keys in a page of a listing, as S3 gives
PLACES = ("HTTP", "S3")
# The bytes of content that the server's process has sent, and in how many answers.
SENT = multiprocessing.RawArray("q", 2)
# Each is a source's type, its path, and the steps that give decoded photos.
SOURCES = {
    "JPEGs": ("manifest", "list.csv", "decode", {"drop": ["path"]}),
    "shards": ("webdataset", f"{{0..{SHARDS - 1}}}.tar", {"decode": {"field": "jpg"}}, {"drop": ["jpg"]}),
}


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
        top, _, name = request.path[1:].partition("/")
        if top != "web" and not request.headers.get("Authorization", "").startswith("AWS4-HMAC-SHA256"):
            return web.Response(status=403)
        if "list-type" in request.query:
            return web.Response(text=listing(dict(request.query)))
        if (content := files.get(name)) is None:
            return web.Response(status=200 if request.path == "/data" else 404)
        headers = {"ETag": "1", "Accept-Ranges": "bytes", "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
        wanted = request.http_range
        if request.method == "GET":
            SENT[:] = SENT[0] + len(memoryview(content)[wanted]), SENT[1] + 1
        if "Range" not in request.headers:
            return web.Response(body=content, headers=headers)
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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="Class folders of JPEGs, in place of generated ones.")
    parser.add_argument("--data", choices=SOURCES, nargs="+", default=SOURCES)
    parser.add_argument("--places", choices=PLACES, nargs="+", default=PLACES)
    arguments = parser.parse_args()
    with scratch_folder() as scratch:
        if not arguments.folder:
            write_photos(scratch / "drawn", 100)
        write_data(scratch / "data", sorted((arguments.folder or scratch / "drawn").glob("*/*.jpg")))
        with server(scratch / "data") as url:
            settings = {"ENDPOINT_URL": url, "ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b", "DEFAULT_REGION": "c"}
            os.environ |= {f"AWS_{name}": value for name, value in settings.items()}
            roots = {"disk": scratch / "data", "HTTP": f"{url}/web", "S3": "s3://data"}
            for title in arguments.data:
                kind, name, *steps = *SOURCES[title], {"resize": 224}, "shuffle", {"batch": 64}
                timers = {}
                for place in ("disk", *arguments.places):
                    spec = write_spec(scratch / f"{place}.yaml", kind, f"{roots[place]}/{name}", *steps)
                    timers[place] = functools.partial(first_pass, spec)
                print_table(title, PHOTOS, in_turns(timers))
