"""What test_serve_grpc.py runs in a process of its own: `grpc_cases.py CASE MODELS_FOLDER`."""

import queue
import sys
from pathlib import Path

import grpc
import numpy as np
from open_inference.grpc import protocol, service

from tools.bench.server_process import PATIENCE, ServerProcess, dtype_of, raw_tensor

Code = grpc.StatusCode
INFER = "/inference.GRPCInferenceService/ModelInfer"
ENDLESS = {"rows": np.empty((2**31 - 1, 0), np.float32)}
THREE = {"x": np.array([3], np.float32)}


def raw_request(model, inputs, **fields):
    headers, raws = zip(*(raw_tensor(*each) for each in inputs.items()), strict=True)
    return protocol.ModelInferRequest(model_name=model, inputs=headers, raw_input_contents=raws, **fields)


def typed(name, datatype, shape, **contents):
    return {"name": name, "datatype": datatype, "shape": shape, "contents": contents}


def first_output(response):
    output = response.outputs[0]
    return np.frombuffer(response.raw_output_contents[0], dtype_of(output.datatype)).reshape(output.shape).tolist()


def assert_fails(future, code, cause):
    assert (future.code(), cause in future.details()) == (code, True), (future.code(), future.details())


def held_back(channel):
    """A call whose headers have gone out, and the queue from which its message will come."""
    messages = queue.Queue()
    return channel.stream_unary(INFER).future(iter(messages.get, None)), messages


def contents(server, channel, stub):
    def outer(*inputs, **fields):
        return stub.ModelInfer.future(protocol.ModelInferRequest(model_name="outer", inputs=inputs, **fields))

    x = typed("x", "FP32", [2], fp32_contents=[1, 2])
    response = outer(x, id="first", model_version="1").result()
    assert (response.id, response.model_name, first_output(response)) == ("first", "outer", [[1, 2], [2, 4]])
    metadata = stub.ModelMetadata(protocol.ModelMetadataRequest(name="outer"))
    assert (metadata.inputs[0].name, list(metadata.outputs[0].shape)) == ("x", [-1, -1])
    assert not stub.ModelReady(protocol.ModelReadyRequest(name="absent")).ready

    bad = Code.INVALID_ARGUMENT
    assert_fails(outer(x | {"shape": [3]}), bad, "needs 3 elements, got 2")
    assert_fails(outer(typed("x", "FP32", [1], int_contents=[1])), bad, "in fp32_contents, got int_contents")
    assert_fails(outer(typed("x", "INT8", [1], int_contents=[128])), bad, "outside the range of INT8")
    assert_fails(outer(typed("x", "FP16", [0])), bad, "only be sent in raw_input_contents")
    assert_fails(outer(x, raw_input_contents=[bytes(8)]), bad, "got both")
    assert_fails(outer(x, raw_input_contents=[b"", b""]), bad, "for all 1 inputs, got 2")
    assert_fails(outer(x | {"name": "é" * 20_000}), bad, "no input 'ééé")
    assert_fails(outer(x, model_version="2"), Code.NOT_FOUND, "no version")
    assert_fails(stub.ModelMetadata.future(protocol.ModelMetadataRequest(name="absent")), Code.NOT_FOUND, "no model")
    assert_fails(channel.unary_unary(INFER).future(b"\xff\xff"), bad, "not a valid ModelInferRequest")
    assert server.metric('boxwright_requests_total{model="outer",route="grpc",status="400"}') == 7


def limits(server, _channel, stub):
    def outer(length, **options):
        return stub.ModelInfer.future(raw_request("outer", {"x": np.zeros(length, np.float32)}), **options)

    def wait_for(gauge, value):
        server.wait_until(lambda: server.metric(f"boxwright_requests_{gauge}") == value)

    full = Code.RESOURCE_EXHAUSTED
    assert_fails(outer(1 << 18), full, "larger than max")
    assert_fails(outer(1 << 18, compression=grpc.Compression.Gzip), full, "")
    assert_fails(outer(600), full, "--max-response")
    names = {str(number): {} for number in range(20_000)}
    for fields in (
        {"inputs": [{}] * 20_001},
        {"inputs": [{"shape": [1] * 20_000}]},
        {"outputs": [{"parameters": names}]},
    ):
        assert_fails(stub.ModelInfer.future(protocol.ModelInferRequest(**fields)), full, "20000 fields")
    many_elements = typed("rows", "FP32", [1, 30_000], fp32_contents=[2] * 30_000)
    assert (
        first_output(stub.ModelInfer(protocol.ModelInferRequest(model_name="count", inputs=[many_elements])))[0]
        == 60_001
    )

    running = stub.ModelInfer.future(raw_request("count", ENDLESS))
    wait_for("running", 1)
    waiting = outer(1)
    wait_for("waiting", 1)
    assert_fails(outer(1), full, "--max-queue")
    assert server.ask("/v2/models/outer/infer", b"{}").status == 429  # There is one queue.
    running.cancel()
    assert first_output(waiting.result()) == [[0]]
    wait_for("open", 0)


def time_runs_out(server, channel, stub):
    assert_fails(stub.ModelInfer.future(raw_request("count", ENDLESS)), Code.UNAVAILABLE, "--timeout")
    call, messages = held_back(channel)
    assert_fails(call, Code.UNAVAILABLE, "did not arrive")
    messages.put(None)
    server.wait_until(lambda: not server.metric("boxwright_requests_running"))


def sigterm(server, channel, stub):
    call, messages = held_back(channel)
    server.wait_until(lambda: server.metric("boxwright_requests_open"))
    server.process.terminate()
    server.wait_until(lambda: not stub.ServerReady(protocol.ServerReadyRequest()).ready)
    assert stub.ServerLive(protocol.ServerLiveRequest()).live
    assert_fails(stub.ModelInfer.future(raw_request("outer", THREE)), Code.UNAVAILABLE, "stopping")
    messages.put(raw_request("outer", THREE).SerializeToString())
    messages.put(None)
    assert first_output(protocol.ModelInferResponse.FromString(call.result())) == [[9]]
    assert server.process.wait(PATIENCE) == 0


if __name__ == "__main__":
    case, folder = sys.argv[1], Path(sys.argv[2])
    flags = ["--at-once", 1, "--max-queue", 1, "--max-body", 1, "--max-response", 1]
    flags += ["--timeout", 0.3 if case == "time_runs_out" else PATIENCE]
    with (
        ServerProcess(folder / "outer.bxw", folder / "count.bxw", *flags) as started,
        grpc.insecure_channel(started.grpc_address, [("grpc.enable_http_proxy", 0)]) as opened,
    ):
        globals()[case](started, opened, service.GRPCInferenceServiceStub(opened))
        assert "Traceback" not in started.log, started.log
