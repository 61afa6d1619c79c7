"""Runs in tritonclient's environment: `with_tritonclient.py HTTP_ADDRESS GRPC_ADDRESS FOLDER`."""

import sys
from pathlib import Path

import numpy as np
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

folder = Path(sys.argv[3])
image, expected = np.load(folder / "image.npy"), dict(np.load(folder / "expected.npz"))
photo = np.array([(folder / "photo.png").read_bytes()], object)


def input_of(library, array, **options):
    tensor = library.InferInput("image", list(array.shape), np_to_triton_dtype(array.dtype))
    return [tensor.set_data_from_numpy(array, **options)]


def check(result, names=tuple(expected)):
    for name, array in expected.items():
        if name in names:
            np.testing.assert_array_equal(result.as_numpy(name), array, strict=True)
        else:
            assert result.as_numpy(name) is None


for library, address in ((tritonclient.http, sys.argv[1]), (tritonclient.grpc, sys.argv[2])):
    client = library.InferenceServerClient(address)
    is_http = library is tritonclient.http
    as_json = {} if is_http else {"as_json": True}
    assert all([client.is_server_live(), client.is_server_ready(), client.is_model_ready("detector", "1")])
    assert not client.is_model_ready("absent")
    assert client.get_server_metadata(**as_json)["name"] == "boxwright"
    metadata = client.get_model_metadata("detector", **as_json)
    assert [(each["name"], list(map(int, each["shape"]))) for each in metadata["inputs"]] == [("image", [3, -1, -1])]
    assert [each["name"] for each in metadata["outputs"]] == list(expected)

    for array in (image, photo):
        check(client.infer("detector", input_of(library, array)))
    outputs = [library.InferRequestedOutput("scores"), library.InferRequestedOutput("boxes")]
    result = client.infer("detector", input_of(library, photo), model_version="1", outputs=outputs, request_id="7")
    check(result, ["boxes", "scores"])
    assert result.get_response(**as_json)["id"] == "7"
    for algorithm in ("gzip", "deflate"):
        keys = ["request_compression_algorithm", "response_compression_algorithm"] if is_http else []
        options = dict.fromkeys(keys or ["compression_algorithm"], algorithm)
        check(client.infer("detector", input_of(library, image), **options))
    if is_http:
        outputs = [library.InferRequestedOutput(name, binary_data=False) for name in expected]
        check(client.infer("detector", input_of(library, image, binary_data=False), outputs=outputs))

    try:
        client.infer("detector", input_of(library, image[0]))
    except InferenceServerException as error:
        refusal = error.message()
    assert "of shape [3, -1, -1]" in refusal
    del refusal
    client.close()
