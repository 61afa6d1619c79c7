"""Sets a saved model against the model that it was exported from."""

from __future__ import annotations

import json
from typing import Any

import torch

from boxwright._agreement.findings import Fault
from boxwright._agreement.repeatable_call import Function
from boxwright._saved.loaded import LoadedModel
from boxwright._torch.modules import module_of
from boxwright._values.arrays import images_in


def called_like(saved: LoadedModel, model: Function) -> Function:
    """A saved detector takes one image at a time, so it never pads an image to the size of another."""

    def image_by_image(images: Any, *args: Any, **kwargs: Any) -> list[Any]:
        return [model([image], *args, **kwargs)[0] for image in images_in(images, "images")]

    return image_by_image if saved._per_image else model


def first_other_weight(saved: LoadedModel, model: Function) -> Fault | None:
    """The file has the model's tensors under their own names, after a header as in safetensors."""
    module = module_of(model)
    with open(saved._path, "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
        for name, tensor in module.state_dict().items() if module is not None else ():
            if name not in header:
                continue
            begin, end = header[name]["data_offsets"]
            file.seek(start + begin)
            if file.read(end - begin) != tensor.flatten().contiguous().view(torch.uint8).numpy().tobytes():
                return Fault(name.rpartition(".")[0], f"The file holds another {name} than the model does.")
    return None
