"""Past a limit a request is refused, and the others go on. Nothing here depends on how long anything takes."""

import asyncio
import contextlib
import gzip
import http.client
import json
import socket
import threading
import urllib.error
import urllib.request

import numpy as np
import pytest

from boxwright._server.dispatch import Dispatcher
from boxwright._server.limits import MIB, Limits
from boxwright._server.service import Exchange, Service
from served import (
    COLOURS,
    assert_refused,
    begin,
    begin_endless,
    encoded,
    infer,
    infer_binary,
    json_input,
    pixels,
    serving,
    wait_for,
)
from tools.bench.server_process import PATIENCE, answer_on, binary_request, exchange

PHOTO = encoded(pixels())


@pytest.fixture(scope="module")
def strict(models):
    limits = ["--max-body", 1, "--max-response", 1, "--max-memory", 16, "--max-pixels", 40_000, "--max-queue", 1]
    with serving(COLOURS, models["outer"], models["count"], "--at-once", 1, "--timeout", PATIENCE, *limits) as server:
        yield server


@pytest.fixture(autouse=True)
def _nothing_is_left(request):
    yield
    if "strict" in request.fixturenames:
        server = request.getfixturevalue("strict")
        wait_for(server, open=0, waiting=0, running=0)
        assert server.metric("boxwright_held_bytes") == 0
        assert server.ask("/detect/colours", PHOTO).status == 200


def test_a_large_body(strict):
    path = "/detect/colours"
    assert strict.ask(path, PHOTO.ljust(MIB, b"\0")).status == 200
    assert_refused(strict.ask(path, PHOTO.ljust(MIB + 1, b"\0")), 413, "limit of 1 MiB (--max-body)")
    assert_refused(strict.ask(path, iter([bytes(MIB // 2)] * 3)), 413, "--max-body")
    assert_refused(strict.ask(path, gzip.compress(bytes(MIB + 1)), {"Content-Encoding": "gzip"}), 413, "--max-body")


def test_a_large_body_is_refused_before_it_is_sent(strict):
    with contextlib.closing(strict.connect()) as connection:
        assert_refused(exchange(connection, "/detect/colours", b"", {"Content-Length": str(10**12)}), 413, "--max-body")


def test_a_client_that_reads_only_after_sending_hears_the_refusal(strict):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))  # It asks for the connection to be closed.
    with pytest.raises(urllib.error.HTTPError, match="413"):
        opener.open(f"http://{strict.http_address}/detect/colours", bytes(20 * MIB))
    with contextlib.closing(strict.connect()) as connection:
        assert [exchange(connection, "/detect/colours", body).status for body in (bytes(2 * MIB), PHOTO)] == [413, 200]


def test_many_pixels(strict):
    image = np.zeros((200, 201, 3), np.uint8)
    assert strict.ask("/detect/colours", encoded(image[:, :200])).status == 200
    for path in ("/detect/colours", "/preview"):
        assert_refused(strict.ask(path, encoded(image)), 413, "pixels")
    assert_refused(infer_binary(strict, "colours", {"image": encoded(image)}), 413, "pixels")
    assert_refused(infer_binary(strict, "colours", {"image": np.zeros((3, 200, 201), np.float32)}), 413, "40200 pixels")


def test_a_small_input_with_a_huge_cost(strict):
    def outer(length, **fields):
        return infer_binary(strict, "outer", {"x": np.full(length, 1 / 3, np.float32)}, **fields)

    assert outer(500).status == 200
    assert_refused(outer(500, parameters={}), 413, "--max-response); ask for fewer outputs, or for binary data")
    assert_refused(outer(600), 413, "--max-response")
    assert_refused(outer(200_000), 413, "the model needs more than the limit of 16 MiB (--max-memory)")
    assert_refused(infer(strict, "count", json_input("rows", "FP32", [2**40, 0], [])), 413, "past the limit")
    many_lists = json.dumps({"inputs": [[]] * 20_000})
    assert_refused(strict.ask("/v2/models/outer/infer", many_lists), 413, "more values than the limit")


def test_a_full_queue_refuses_and_a_client_that_leaves_frees_its_place(strict):
    running = begin_endless(strict)
    wait_for(strict, running=1)
    waiting = begin_endless(strict)
    wait_for(strict, waiting=1)
    refusal = strict.ask("/detect/colours", PHOTO)
    assert_refused(refusal, 429, "--max-queue")
    assert refusal.headers["Retry-After"] == "1"
    assert strict.ask("/v2/health/ready").status == 200

    waiting.close()
    wait_for(strict, waiting=0)
    with contextlib.closing(begin(strict, "/detect/colours", PHOTO)) as patient:
        wait_for(strict, waiting=1)
        running.close()
        assert answer_on(patient).status == 200
    assert strict.metric('boxwright_requests_total{model="count",route="infer",status="499"}') >= 2


def test_slow_senders_take_no_place_in_the_queue_and_only_so_much_memory(strict):
    slow = [begin(strict, "/detect/colours", bytes(MIB), sent=MIB - 1000) for _ in range(16)]
    strict.wait_until(lambda: strict.metric("boxwright_held_bytes") == 16 * (MIB - 1000))
    assert strict.ask("/detect/colours", PHOTO).status == 200
    assert_refused(strict.ask("/detect/colours", bytes(MIB)), 429, "limit of 16 MiB")
    for connection in slow:
        connection.close()


def test_time_runs_out(models):
    with serving(models["count"], models["outer"], "--timeout", 0.3) as server:
        silent, half_a_head = server.connect(), server.connect()
        half_a_head.send(b"POST /detect HTTP/1.1\r\n")
        with contextlib.closing(begin(server, "/v2/models/count/infer", b"{}", sent=1)) as half_a_body:
            assert_refused(answer_on(half_a_body), 503, "body did not arrive within the limit of 0.3 s (--timeout)")
        with contextlib.closing(begin_endless(server)) as endless:
            assert_refused(answer_on(endless), 503, "within the limit of 0.3 s")
        wait_for(server, running=0, open=0)
        for connection in (silent, half_a_head):
            with contextlib.closing(connection), contextlib.suppress(ConnectionResetError):
                assert connection.sock.recv(1) == b""


def test_a_request_that_has_waited_still_gets_its_whole_time():
    async def time_left_at_its_turn():
        exchange = Exchange(Service([], Limits(seconds=1000 * PATIENCE), threads=1, jobs=1), "infer")
        with exchange, exchange.admitted() as scope:
            scope.deadline = nearly_up = scope.deadline - 999 * PATIENCE
            return await exchange.run(lambda _: scope.deadline - nearly_up)

    assert asyncio.run(time_left_at_its_turn()) >= 999 * PATIENCE


@pytest.mark.full
def test_a_client_that_never_reads_is_cut_off(models):
    with serving(models["outer"], "--timeout", 5) as server:
        deaf = begin(server, "/v2/models/outer/infer", *binary_request({"x": np.ones(4000, np.float32)}))
        deaf.sock.recv(1, socket.MSG_PEEK)
        wait_for(server, open=0)
        with contextlib.closing(deaf), pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            answer_on(deaf)


@pytest.mark.full
def test_a_refused_body_is_freed_without_a_collection():
    without_collections = "import gc, sys; gc.disable(); from boxwright._cli.main import main; sys.exit(main())"
    body = bytes(4 * MIB)
    with serving(COLOURS, "--at-once", 1, python=("-c", without_collections)) as server:

        def resident_after(rounds):
            for _ in range(rounds):
                assert server.ask("/detect", body).status == 400
                begin(server, "/detect", body, sent=-1).close()
                begin(server, "/detect", body).close()
                wait_for(server, open=0)
            return server.metric("process_resident_memory_bytes")

        before = resident_after(3)
        assert resident_after(20) - before < 10 * len(body)


@pytest.mark.parametrize(("requests", "shares"), [(1, [8]), (2, [4, 4]), (3, [2] * 3), (9, [2] * 4)])
def test_the_cores_are_shared_among_the_requests(requests, shares):
    async def first_shares():
        dispatcher, release = Dispatcher(Limits(), threads=8, jobs=4), threading.Event()
        tasks = [asyncio.create_task(dispatcher.run(lambda _: release.wait(), lambda: None)) for _ in range(requests)]
        await asyncio.sleep(0)
        found = [dispatcher.share_of_threads()] * dispatcher.running
        release.set()
        await asyncio.gather(*tasks)
        return found

    assert asyncio.run(first_shares()) == shares
