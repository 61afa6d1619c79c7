"""Runs in KServe's environment: `with_kserve.py HTTP_ADDRESS GRPC_ADDRESS FOLDER MANIFEST`."""

import asyncio
import base64
import re
import sys
from pathlib import Path

import kserve
import kubernetes.client
import numpy as np
import yaml

folder = Path(sys.argv[3])
image, expected = np.load(folder / "image.npy"), dict(np.load(folder / "expected.npz"))
photo = (folder / "photo.png").read_bytes()


def request_of(datatype, shape, data=None, array=None, **options):
    tensor = kserve.InferInput("image", list(shape), datatype, data)
    if array is not None:
        tensor.set_data_from_numpy(array, binary_data=True)
    return kserve.InferRequest("detector", [tensor], request_id="7", **options)


def requests(photo_as_data):
    yield request_of("FP32", image.shape, image.ravel().tolist())
    yield request_of("FP32", image.shape, array=image, parameters={"binary_data_output": True})
    yield request_of("BYTES", [1], array=np.array([photo], object))
    yield request_of("BYTES", [1], [photo_as_data])


def check(response):
    assert (response.id, [output.name for output in response.outputs]) == ("7", list(expected))
    for output in response.outputs:
        np.testing.assert_array_equal(output.as_numpy(), expected[output.name], strict=True)


async def use_both_clients():
    url = f"http://{sys.argv[1]}"
    async with kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2")) as client:
        assert await client.is_server_live(url)
        assert await client.is_server_ready(url)
        assert [await client.is_model_ready(url, name) for name in ("detector", "absent")] == [True, False]
        for request in requests(base64.b64encode(photo).decode()):
            check(await client.infer(url, request, model_name="detector"))
    async with kserve.InferenceGRPCClient(sys.argv[2]) as client:
        assert await client.is_server_live()
        assert await client.is_server_ready()
        assert [await client.is_model_ready(name) for name in ("detector", "absent")] == [True, False]
        for request in requests(photo):
            check(await client.infer(request))


def check_fields(value, kind):
    """Against the classes that KServe and Kubernetes generate from their schemas."""
    if match := re.fullmatch(r"[lL]ist\[(.+)\]", kind):
        assert isinstance(value, list), value
        for item in value:
            check_fields(item, match[1])
    elif match := re.fullmatch(r"[dD]ict[(\[]str, (.+)[)\]]", kind):
        check_fields(list(value.values()), f"list[{match[1]}]")
    elif kind in ("bool", "int", "str"):
        assert type(value).__name__ == kind, (value, kind)
    elif kind != "object":
        model = getattr(kserve.models, kind, None) or getattr(kubernetes.client, kind)
        kinds = {key: model.openapi_types[name] for name, key in model.attribute_map.items()}
        for key, item in value.items():
            check_fields(item, kinds[key])


asyncio.run(use_both_clients())
check_fields(yaml.safe_load(Path(sys.argv[4]).read_text()), "V1beta1InferenceService")
