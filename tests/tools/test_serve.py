import base64
import contextlib
import gzip
import io
import json
import shutil
import signal
import socket
import struct
import subprocess
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import jsonschema
import numpy as np
import openapi_spec_validator
import pytest
from harness import FIXTURES, encoded, noise, read_csv
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from saved_run_kit import numbers_as_numbers
from serve_kit import FORM, JSON, Client, form, listening, reply_on, wait_until

from pipeline_cli.cli.opening import opened_predictor
from pipeline_cli.learning.predicting.description import InputField
from pipeline_cli.tools.serve.app import serving_app
from pipeline_cli.tools.serve.bodies import BodyReader
from pipeline_cli.tools.serve.limits import Limits
from pipeline_cli.tools.web.errors import RequestError

LIMITS = Limits(body_bytes=5 * 10**6, queue_requests=64)
PETS = [{"size": float(row["size"]), "fur": row["fur"]} for row in read_csv(FIXTURES / "v2/pets.csv")]
PET, ONE_PET = PETS[0], json.dumps({"records": PETS[:1]}).encode()
SECRET = "s3cret-value"


def saved(fixture):
    """What `pipe predict` wrote when the fixture was made, without the places of the records."""
    rows = numbers_as_numbers(FIXTURES / fixture / "predictions.csv", lambda it: pytest.approx(it, rel=1e-4, abs=1e-5))
    return [{name: None if cell == "" else cell for name, cell in row.items()} for row in answers(rows)]


def answers(rows):
    """The probabilities of a record's tags are text, like the tags, and their last digit may vary."""
    left_out = ("row", "path", "tags_probability")
    return [{name: cell for name, cell in row.items() if name not in left_out} for row in rows]


def as_base64(content):
    return base64.b64encode(content).decode()


def metrics(client):
    families = text_string_to_metric_families(client.ask("/metrics").body.decode())
    return {(it.name, *it.labels.values()): it.value for family in families for it in family.samples}


def assert_described(client, records, reply):
    """The server's description is valid, and fits this request and its reply."""
    document = client.ask("/openapi.json").json
    openapi_spec_validator.validate(document)
    operation = document["paths"]["/predict"]["post"]
    for value, part in (({"records": records}, operation["requestBody"]), (reply.json, operation["responses"]["200"])):
        jsonschema.validate(value, {**document, **part["content"]["application/json"]["schema"]})
    return document


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    folder = shutil.copytree(FIXTURES / "v2", tmp_path_factory.mktemp("pets"), dirs_exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PIPE_CACHE_DIR", str(folder / "cache"))
        with opened_predictor(str(folder / "run"), None) as predictor:
            yield predictor


@pytest.fixture(scope="module")
def client(pets):
    with listening(serving_app(pets, LIMITS, None, print)) as client:
        yield client


@contextlib.contextmanager
def serving(project, job):
    project.fixture(f"jobs/{job}")
    with opened_predictor("run", None) as predictor, listening(serving_app(predictor, LIMITS, None, print)) as client:
        yield client


@pytest.fixture
def held(pets, monkeypatch):
    """Keeps the model busy until `go` is set, and notes the size of each batch."""
    state, answer = SimpleNamespace(go=threading.Event(), batches=[]), pets.answer

    def slow(inputs, *more, **options):
        state.batches.append(len(inputs))
        assert state.go.wait(20)
        if any(record.get("fur") == SECRET for records in inputs for record in records):
            raise ZeroDivisionError(SECRET)
        return answer(inputs, *more, **options)

    monkeypatch.setattr(pets, "warm_up", lambda: None)
    monkeypatch.setattr(pets, "answer", slow)
    yield state
    state.go.set()


def test_several_targets_and_tags_are_as_predict_wrote_them(client):
    reply = client.predict(*PETS)
    assert answers(reply.rows) == saved("v2")
    assert [row["row"] for row in reply.rows] == list(range(1, len(PETS) + 1))
    record = assert_described(client, PETS, reply)["components"]["schemas"]["Record"]
    types = {name: schema["type"] for name, schema in record["properties"].items()}
    assert types == {"size": ["number", "null"], "fur": ["string", "null"]}


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (ONE_PET, {}),
        (ONE_PET, {"Content-Type": "application/x-www-form-urlencoded"}),
        (b"\xef\xbb\xbf" + ONE_PET, {"Content-Type": "Application/JSON; charset=utf-8"}),
        (gzip.compress(ONE_PET), JSON | {"Content-Encoding": "gzip"}),
        (zlib.compress(ONE_PET), JSON | {"Content-Encoding": "deflate"}),
        ([ONE_PET[:9], ONE_PET[9:]], JSON),
        (form(*((name, str(value)) for name, value in PET.items())), FORM),
    ],
    ids=["untyped", "curl", "bom", "gzip", "deflate", "chunked", "form"],
)
def test_a_record_in_any_form(client, body, headers):
    assert answers(client.ask("/predict", body, headers).rows) == saved("v2")[:1]


def test_options_come_from_the_query(client):
    [row] = client.predict(PET, query="?probabilities=true").rows
    assert row["kind_p_dog"] == saved("v2")[0]["kind_probability"]
    assert "kind_p_dog" not in client.predict(PET, query="?probabilities=false").rows[0]
    for query in ("?probability=true", "?probabilities=perhaps"):
        reply = client.predict(PET, query=query)
        assert reply.status == 400 and b"probabilities" in reply.body


def test_nan_is_a_missing_value(client):
    with_nan, with_null = (client.predict(PET | {"size": it}).rows for it in (np.nan, None))
    assert with_nan == with_null != client.predict(PET).rows


def test_a_bad_record_is_told_by_its_number_and_field(client):
    assert client.predict(PET, PET, PET | {"size": "large"}).place == (3, "size")
    assert client.predict(PET, {"size": 1}).place == (2, "fur")
    assert client.predict(PET, "dog").place == (2, None)
    assert client.predict(PET | {"size": json.loads("[" * 150 + "]" * 150)}).place == (1, "size")


TOO_LARGE = b" " * LIMITS.body_bytes + ONE_PET
REFUSED = {
    "no json": (400, b"{records", JSON),
    "empty": (400, b"", JSON),
    "not utf-8": (400, b'{"records": [{"fur": "\xff"}]}', JSON),
    "deep": (400, b"[" * 100_000, JSON),
    "no records": (422, b'{"records": []}', JSON),
    "a bare list": (422, b"[]", JSON),
    "large": (413, TOO_LARGE * 4, JSON),
    "large in chunks": (413, [TOO_LARGE] * 4, JSON),
    "large unpacked": (413, gzip.compress(TOO_LARGE), JSON | {"Content-Encoding": "gzip"}),
    "many records": (413, b'{"records": [' + b"{}," * 100_000 + b"{}]}", JSON),
    "many values": (413, b'{"records": [{"size": [' + b"0," * 2_000_000 + b"0]}]}", JSON),
    "many parts": (413, form(("size", "1"))[:-10] * 10_001 + b"--edge--\r\n", FORM),
    "one part for many": (413, form(("fur", "x" * 10**6), *[("size", "1")] * 6), FORM),
    "gzip cut short": (400, gzip.compress(ONE_PET)[:-4], JSON | {"Content-Encoding": "gzip"}),
    "no gzip": (400, ONE_PET, JSON | {"Content-Encoding": "gzip"}),
    "brotli": (415, ONE_PET, JSON | {"Content-Encoding": "br"}),
    "form cut short": (400, form(("size", "1"), ("fur", "long"))[:-14], FORM),
    "no boundary": (400, form(("size", "1")), {"Content-Type": "multipart/form-data"}),
    "a file": (415, b"GIF89a", {"Content-Type": "image/gif"}),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_body_is_refused_and_the_next_is_answered(client, case):
    status, body, headers = REFUSED[case]
    reply = client.ask("/predict", body, headers)
    assert reply.status == status and reply.json["errors"][0]["message"]
    assert client.predict(PET).status == 200


def test_a_declared_length_is_refused_before_the_body_comes(client):
    assert reply_on(client.begin(LIMITS.body_bytes + 1)).status == 413


def test_other_routes_say_what_there_is(client):
    for path, status in (("/", 404), ("/predict", 405)):
        reply = client.ask(path)
        assert reply.status == status and b"POST /predict" in reply.body


def test_waiting_requests_share_a_batch_and_fail_alone(pets, held):
    records, log = [*PETS[:4], PET | {"size": "large"}, PET | {"fur": SECRET}], []
    with listening(serving_app(pets, LIMITS, None, log.append)) as client, ThreadPoolExecutor(8) as callers:
        waiting = [callers.submit(client.predict, records[0])]
        wait_until(lambda: held.batches)
        waiting += [callers.submit(client.predict, record) for record in records[1:]]
        with_option = callers.submit(client.predict, PET, query="?probabilities")
        wait_until(lambda: metrics(client)["pipe_queue_requests",] == 7)
        assert client.ask("/health").json == {"status": "ready"}
        held.go.set()
        *good, bad, failed = (it.result() for it in waiting)
    assert held.batches[0] == 1 and 5 in held.batches
    assert [answers(reply.rows)[0] for reply in good] == saved("v2")[:4]
    assert "kind_p_dog" in with_option.result().rows[0]
    assert bad.place == (1, "size") and failed.status == 500
    [entry] = log
    assert "ZeroDivisionError" in entry and "in slow" in entry and SECRET not in entry + failed.body.decode()


@pytest.mark.parametrize("limits", [Limits(1000, 2), Limits(len(ONE_PET), 64, len(ONE_PET))], ids=["requests", "bytes"])
def test_a_full_queue_refuses_until_it_has_room(pets, held, limits):
    with listening(serving_app(pets, limits, None, print)) as client, ThreadPoolExecutor(2) as callers:
        waiting = [callers.submit(client.predict, PET) for _ in range(2)]
        wait_until(lambda: metrics(client)["pipe_queue_requests",] == 2)
        refused = client.predict(PET)
        held.go.set()
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
        assert [it.result().status for it in waiting] == [200, 200]
        # Room comes back from requests that break off, too.
        for _ in range(3):
            client.begin(len(ONE_PET), ONE_PET[:-1]).close()
        wait_until(lambda: client.predict(PET).status == 200)


def test_metrics_count_and_find_drift_with_no_values(project):
    points = [{"x": float(row["x"])} for row in read_csv(FIXTURES / "jobs/folds/data/points.csv")]
    with serving(project, "folds") as client:
        client.predict(*points)
        client.predict({"x": SECRET})
        client.ask(f"/{SECRET}")
        found = metrics(client)
        assert (found["pipe_requests_total", "200"], found["pipe_requests_total", "422"]) == (1, 1)
        assert (found["pipe_records_total",], found["pipe_request_seconds_count",]) == (len(points), 2)
        assert found["pipe_drift", "x"] == 0
        client.predict(*[{"x": 100 + point["x"]} for point in points * 3])
        found = metrics(client)
        assert (found["pipe_drift", "x"], found["pipe_drift_unfamiliar_ratio", "x"]) == (1, 0.75)
        assert SECRET.encode() not in client.ask("/metrics").body


def test_a_token_guards_all_but_health(pets):
    with listening(serving_app(pets, LIMITS, "the-token", print)) as client:
        for given in ("", "the-token", "Bearer ", "Bearer the-toke", "Bearer the-tokené", "Basic the-token"):
            assert client.predict(PET, headers={"Authorization": given}).status == 401
        assert [client.ask(path).status for path in ("/health", "/metrics", "/openapi.json")] == [200, 401, 401]
        allowed = {"Authorization": "bearer the-token", "Host": "models.example"}
        assert client.predict(PET, headers=allowed).status == 200
        assert client.ask("/openapi.json", headers=allowed).json["security"] == [{"token": []}]


def test_with_no_token_another_site_is_refused(client):
    assert client.predict(PET, headers={"Host": "elsewhere.example"}).status == 403


def test_text(project):
    texts = [row["text"] for row in read_csv(FIXTURES / "jobs/text/data/notes.csv")]
    with serving(project, "text") as client:
        reply = client.predict(*({"text": text} for text in texts), query="?probabilities=true")
        assert answers(reply.rows) == saved("jobs/text")
        plain = client.ask("/predict?probabilities=true", texts[0].encode(), {"Content-Type": "text/plain"})
        assert answers(plain.rows) == saved("jobs/text")[:1]


def test_a_forecast(project):
    days = [row | {"sold": float(row["sold"])} for row in read_csv(FIXTURES / "jobs/forecast/data/sales.csv")]
    with serving(project, "forecast") as client:
        reply = client.predict(*days)
        assert answers(reply.rows) == saved("jobs/forecast")
        assert_described(client, days, reply)


def test_sounds_in_any_form_but_a_path(project, monkeypatch):
    folder, query = FIXTURES / "jobs/audio", "/predict?probabilities=true"
    paths = [folder / row["path"] for row in read_csv(folder / "predictions.csv")]
    sounds, expected = [path.read_bytes() for path in paths], saved("jobs/audio")
    with serving(project, "audio") as client:
        for headers in ({"Content-Type": "audio/wav"}, {"Content-Type": "application/x-www-form-urlencoded"}, {}):
            assert answers(client.ask(query, sounds[0], headers).rows) == expected[:1]
        for name in ("path", "file"):
            assert answers(client.ask(query, form(*((name, sound) for sound in sounds)), FORM).rows) == expected
        texts = [f"data:audio/wav;base64,{as_base64(sounds[0])}", base64.encodebytes(sounds[1]).decode()]
        records = [{"path": text} for text in (*texts, *map(as_base64, sounds[2:]))]
        assert answers(client.ask(query, json.dumps({"records": records})).rows) == expected

        for path in (str(paths[0]), "data/high/1.wav", [str(paths[0])], {"path": str(paths[0])}, None):
            assert client.predict(records[0], {"path": path}).place == (2, "path")
        assert client.ask("/predict", form(("path", str(paths[0]))), FORM).place == (1, "path")
        assert client.ask("/predict", bytes(paths[0]), {"Content-Type": "audio/wav"}).place == (1, "path")

        # An upload of any size stays in memory.
        monkeypatch.setattr("tempfile.tempdir", str(project.root / "absent"))
        assert client.ask("/predict", form(("path", bytes(3 * 10**6))), FORM).place == (1, "path")


def test_masks_come_as_png(project):
    images = [(FIXTURES / f"jobs/segmentation/data/{number}.png").read_bytes() for number in range(2)]
    masks = [np.asarray(Image.open(FIXTURES / f"jobs/segmentation/predicted/{number}.png")) for number in range(2)]
    records, wants_png = [{"path": as_base64(image)} for image in images], {"Accept": "image/png"}
    with serving(project, "segmentation") as client:
        reply, alone = client.predict(*records), client.ask("/predict", images[0], wants_png)
        files = [*(base64.b64decode(row["prediction"], validate=True) for row in reply.rows), alone.body]
        for file, mask in zip(files, [*masks, masks[0]], strict=True):
            np.testing.assert_array_equal(Image.open(io.BytesIO(file), formats=["PNG"]), mask)
        assert alone.headers["Content-Type"] == "image/png"
        assert client.predict(*records, headers=wants_png).status == 406
        assert_described(client, records, reply)

        header = b"IHDR" + struct.pack(">IIBBBBB", 20_000, 20_000, 8, 2, 0, 0, 0)
        small = encoded(noise(4, 4))
        refused = client.ask("/predict", small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:])
        assert refused.place == (1, "path") and b"limit" in refused.body


def test_a_form_pairs_files_with_the_fields_beside_them():
    def field(name, type, shape=(), file=None):
        return InputField(name=name, type=type, shape=shape, file=file, required=True, categories=())

    def records(fields, *parts):
        return BodyReader(fields, LIMITS).records(form(*parts), FORM["Content-Type"].encode())

    fields = [field("photo", "file", file="image"), field("age", "number"), field("place", "number", (2,))]
    assert records(fields, ("photo", b"a"), ("age", "3"), ("photo", b"b"), ("age", "4"), ("place", "[1, 2]")) == [
        {"photo": b"a", "age": "3", "place": [1, 2]},
        {"photo": b"b", "age": "4", "place": [1, 2]},
    ]
    assert records(fields, ("photo", b"a"), ("receipt", b"b")) == [{"photo": b"a"}]
    assert records([field("pages", "file", (None,), "image")], ("pages", b"a"), ("pages", b"b")) == [
        {"pages": [b"a", b"b"]}
    ]
    with pytest.raises(RequestError) as raised:
        records(fields, *[("photo", b"a")] * 3, *[("age", "3")] * 2)
    assert raised.value.errors[0]["field"] == "age"


def test_the_command_logs_no_values_and_finishes_on_sigterm(project, monkeypatch):
    project.fixture("v2")
    shutil.copytree(FIXTURES / "exports1/v2", "run", dirs_exist_ok=True)
    monkeypatch.setenv("PIPE_USE_ONNX", "1")
    command = [sys.executable, "-m", "pipeline_cli", "serve", "run", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            client = Client(int(server.stdout.readline().removeprefix("Serving at http://127.0.0.1:")))
            assert client.predict(*[PET | {"fur": SECRET}] * 50).status == 200
            assert client.predict(PET | {"size": SECRET}).status == 422
            assert client.predict(PET, query=f"?{SECRET}").status == 400
            assert client.ask("/predict", f"--edge\r\n{SECRET} \r\n", FORM).status == 400
            under_way = client.begin(len(ONE_PET), ONE_PET[:9], b"Expect: 100-continue\r\n")
            assert under_way.recv(100).startswith(b"HTTP/1.1 100")
            server.send_signal(signal.SIGTERM)
            wait_until(lambda: not is_listening(client.port))
            under_way.sendall(ONE_PET[9:])
            assert answers(reply_on(under_way).rows) == saved("v2")[:1]
            printed = "".join(server.communicate(timeout=20))
        finally:
            server.kill()
    assert server.returncode == 0 and SECRET not in printed and "Traceback" not in printed


def test_the_command_refuses_a_small_file_of_many_pixels(project, monkeypatch):
    project.fixture("jobs/segmentation")
    blank, replies = io.BytesIO(), []
    Image.new("1", (6000, 5000)).save(blank, "PNG")

    def ask_instead(app):
        def run(_):
            with listening(app) as client:
                replies.extend(client.ask("/predict", it) for it in (blank.getvalue(), encoded(noise(16, 16))))

        return SimpleNamespace(run=run)

    monkeypatch.setattr("pipeline_cli.tools.web.listening.server_of", ask_instead)
    monkeypatch.setattr("pipeline_cli.cli.commands.serve.gc", mock.Mock())
    monkeypatch.setattr("signal.signal", mock.Mock())
    project.pipe("serve", "run", "--port=0")
    assert [it.status for it in replies] == [422, 200] and b"25,000,000 pixels" in replies[0].body


def is_listening(port):
    with socket.socket() as caller:
        return caller.connect_ex(("127.0.0.1", port)) == 0


def test_what_stops_it_from_starting_is_told_plainly(project, monkeypatch):
    monkeypatch.delenv("PIPE_SERVE_TOKEN", raising=False)
    assert "needs PIPE_SERVE_TOKEN" in project.refusal("serve", "run", "--host=0.0.0.0")
    assert "error[bad-run]" in project.refusal("serve", ".", "--port=0")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in project.refusal("serve", "run", f"--port={taken.getsockname()[1]}")
    monkeypatch.setenv("PIPE_SERVE_TOKEN", f"{SECRET} é")
    assert "ASCII" in (said := project.refusal("serve", "run")) and SECRET not in said
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "pipeline-cli[serve]" in project.refusal("serve", "run")
