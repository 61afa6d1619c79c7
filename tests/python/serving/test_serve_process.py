"""The command: its ports, whom it answers, its mistakes, and how it stops."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from served import COLOURS, assert_refused, begin, begin_endless, encoded, pixels, serving, wait_for
from tools.bench.server_process import PATIENCE, answer_on

PHOTO = encoded(pixels())
LOOPBACK = {"0100007F", "0000000000000000FFFF00000100007F"}  # As /proc writes 127.0.0.1, also within IPv6.


def listening_addresses(pid):
    sockets = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            sockets.add(os.readlink(link))
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()[1:]]
    return [row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]


def refusal(*arguments, python=("-m", "boxwright")):
    command = [sys.executable, *python, "serve", "--port", "0", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (result.returncode, "Traceback" in result.stderr) == (2, False), result.stderr
    return result.stderr


def test_both_ports_are_on_loopback_and_pytorch_is_not_loaded(server):
    addresses = listening_addresses(server.process.pid)
    assert len(addresses) == 2
    assert set(addresses) <= LOOPBACK
    assert "libtorch" not in Path(f"/proc/{server.process.pid}/maps").read_text()


def test_no_port_is_shared(server):
    http_port, grpc_port = (int(address.rpartition(":")[2]) for address in (server.http_address, server.grpc_address))
    assert "already in use; see --host and --port" in refusal(COLOURS, "--port", http_port, "--grpc-port", 0)
    assert "already in use; see --host and --grpc-port" in refusal(COLOURS, "--grpc-port", grpc_port)
    for port in (http_port, grpc_port):
        with pytest.raises(OSError, match="already in use"):
            socket.create_server(("127.0.0.1", port), reuse_port=True)


def test_mistakes_in_the_command(tmp_path):
    twin = shutil.copy(COLOURS, tmp_path)
    (tmp_path / "text.bxw").write_text("no model")
    assert "would both be the model 'colours'" in refusal(COLOURS, twin)
    assert "absent.bxw" in refusal(tmp_path / "absent.bxw")
    assert "text.bxw" in refusal(tmp_path / "text.bxw")
    assert "colours.bxw: score_threshold: the model has no such setting" in refusal(COLOURS, "--score-threshold", 0.5)
    assert "--timeout: expected a number from" in refusal(COLOURS, "--timeout", "nan")


def test_without_the_extra_it_is_named():
    without = "import sys; sys.modules['anyio'] = None; from boxwright._cli.main import main; sys.exit(main())"
    assert "pip install 'boxwright[serve]'" in refusal(COLOURS, python=("-c", without))


@pytest.mark.parametrize("host", ["localhost:8000", "LOCALHOST.", "127.0.0.1:9", "[::1]:8000"])
def test_it_answers_to_its_own_names(server, host):
    assert server.ask("/detect/colours", PHOTO, {"Host": host, "Origin": f"http://{host}"}).status == 200


@pytest.mark.parametrize("host", ["rebound.test:8000", "localhost.rebound.test", "127.0.0.1.rebound.test"])
def test_a_name_that_was_pointed_at_loopback_gets_nothing(server, host):
    for path in ("/", "/v2/models", "/metrics"):
        assert_refused(server.ask(path, None, {"Host": host, "Sec-Fetch-Site": "same-origin"}), 403, "--allow-host")


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "document"},
    ],
)
def test_another_sites_page_gets_nothing(server, headers):
    assert_refused(server.ask("/detect/colours", PHOTO, headers), 403, "other sites")
    assert_refused(server.ask("/v2/models", None, headers), 403, "other sites")


def test_another_site_may_link_to_the_page_but_not_frame_it(server):
    kinds = [{"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": kind} for kind in ("document", "iframe")]
    assert [server.ask("/", None, headers).status for headers in kinds] == [200, 403]


def test_sigterm_finishes_the_requests_that_have_begun():
    with serving(COLOURS, "--allow-host", "Proxy.test", "--timeout", PATIENCE) as server:
        expected = server.ask("/detect", PHOTO, {"Host": "proxy.test:443"}).body
        idle, begun = server.connect(), begin(server, "/detect", PHOTO, sent=100)
        server.wait_until(lambda: server.metric("boxwright_held_bytes") == 100)
        server.process.terminate()
        server.wait_until(lambda: server.ask("/v2/health/ready").status == 503)
        assert server.ask("/v2/models/colours/ready").status == 503
        assert server.ask("/v2/health/live").status == 200
        assert_refused(server.ask("/detect", PHOTO), 503, "stopping")
        begun.send(PHOTO[100:])
        assert answer_on(begun)[::2] == (200, expected)
        assert server.process.wait(PATIENCE) == 0
        idle.close()
        begun.close()


def test_a_second_signal_gives_up_on_the_requests(models):
    with serving(models["count"], "--timeout", 10 * PATIENCE) as server, contextlib.closing(begin_endless(server)):
        wait_for(server, running=1)
        server.process.send_signal(signal.SIGINT)
        server.wait_until(lambda: "stopping" in server.log)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(PATIENCE) == 0
