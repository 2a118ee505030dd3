"""An address is a string that says where bytes lie: on a disk, in a bucket, on the web, or in an archive in these.

Any `path` or `root`, a path in a manifest, the data for `init` and the input of `predict` may be remote. So may a run
folder, a plot, and the output of `predict`, `evaluate` and `export`. Any scheme that fsspec knows works, with its
driver and fsspec's settings.

`s3://bucket/key?versionId=ID` and `gs://bucket/key#GENERATION` read one version of an object. A key may hold doubled
slashes: `photos//cats/1.png` lies in the folder `photos`, and its class is `cats`.

A folder or a glob on a web server needs an index page. Without one, write a list or a range such as `{000..127}`. A
`Content-Encoding` such as gzip is undone, since it is not part of the file. On `a.csv.gz` it is taken to describe that
file's own compression. Such a file is fetched whole.

### What is fetched

Small files are fetched many at once, ahead of the steps that need them, and large ones in ranges of 4 MiB. The store
keeps each piece under the object's size and its ETag or generation. Objects that a manifest names in S3 are first
fetched without waiting for a listing. A later run lists the folder, and fetches only what has changed. A web server is
asked about each file, and a file for which it gives no version is read again in every run. `validate --no-data` makes
no request.

libcurl makes the first try at each piece from S3 or the web. It takes S3's endpoint, region, credentials, proxy and
`AWS_CA_BUNDLE` from boto, so profiles and roles apply. Whatever fails there is asked for again by s3fs or aiohttp,
which is slower.

### Network failures

Throttling, a server's error and a cut connection are retried: up to six times for a web server, and otherwise as the
provider's library does, with its own settings such as `AWS_MAX_ATTEMPTS`. When nothing has come for 5 s, a notice names
the awaited file. A web server, S3 or Google's storage that stays silent is given up in under a minute. A slow but
steady download has no time limit.

| Code | Cause |
|---|---|
| `network-error` | The retries did not help, or the download stalled. What was fetched is kept. |
| `access-denied` | Credentials are missing, refused or expired |
| `no-bucket` | There is no such bucket or repository |
| `changed-file` | An object was replaced while it was read |
| `missing-library` | The extra is not installed |

None of these is a bad record, so `on_error: skip` does not apply. A listed file that does not exist is a bad record.

### Secrets in addresses

A password in an address is refused. A signature, and any parameter that is long or is named like a secret, goes to the
server, and is left out of messages, run folders and the store's listing. A signature on a folder or a range is sent for
each of its files. With `path: ${URL}`, a run needs the address again, by `--set`, to read its data.

A table's own cells are stored as they are. So the store holds any signed links that a table lists, and `inspect` shows
them unless the table is a `manifest`.

### A run in a bucket

Such a run trains in a temporary folder, and uploads each checkpoint as it is written. A bucket has no lock, but a run
stops if it finds that another process has written its files.

Limits:

- A process has at most 128 requests for small remote files under way.
- Indexing a remote tar file fetches all of it. So does the start of `pipe run` for remote images, to tell which
  held-out records it has seen.
- The working copies of `shuffle: {shards: N}` take two to four times N shards of the store's disk, and do not count
  towards `PIPE_CACHE_SIZE`. `mosaic`, the service, `audit` and the counting of tiles make none, and keep each
  compressed remote shard unpacked until the process ends. Under `on_error: skip`, every rank fetches every shard.
"""
