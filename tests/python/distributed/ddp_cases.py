"""What each process under torchrun does: it trains for a few steps, beside one eager model that sees all the data.

usage: ddp_cases.py FOLDER MODEL/WAY/OPTION...
"""

import contextlib
import copy
import datetime
import json
import os
import sys
import traceback
from itertools import chain
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torchvision.models.detection import RetinaNet
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import FrozenBatchNorm2d

import boxwright
from saving import tiny_mask_rcnn
from support import counting_programs, dynamo_graphs, through_dynamo

PROCESSES, STEPS = 2, 4

WAYS = {
    "ddp_of_boxwright": lambda model, ddp: ddp(boxwright.compile(model, strict=True)),
    "boxwright_of_ddp": lambda model, ddp: boxwright.compile(ddp(model), strict=True),
    "ddp_of_torch": lambda model, ddp: ddp(through_dynamo(model)),
    "torch_of_ddp": lambda model, ddp: through_dynamo(ddp(model)),
    "ddp_of_torch_fullgraph": lambda model, ddp: ddp(through_dynamo(model, fullgraph=True, dynamic=True)),
}
DDP_FLAGS = ("find_unused_parameters", "gradient_as_bucket_view", "static_graph")
OPTIONS = ("no_sync", "buffers", *DDP_FLAGS)


class Network(nn.Module):
    """`wide` fills a bucket, so Dynamo's DDPOptimizer cuts the graph there. A view and some sizes cross the cut."""

    def __init__(self, option):
        super().__init__()
        norm = nn.BatchNorm2d(6) if option == "buffers" else nn.Identity()
        self.body = nn.Sequential(
            nn.Conv2d(3, 6, 3), FrozenBatchNorm2d(6), nn.SiLU(), nn.Conv2d(6, 6, 3, bias=False), norm
        )
        self.narrow, self.wide, self.last = nn.Linear(6, 512), nn.Linear(512, 520), nn.Linear(520, 6)
        self.has_spares = option in ("find_unused_parameters", "static_graph")
        if self.has_spares:
            self.never_called, self.not_in_the_loss = nn.Linear(6, 6), nn.Linear(6, 6)
        if option == "find_unused_parameters":
            self.on_one_process = nn.Linear(6, 6)

    def forward(self, images, detour=False):
        pixels = self.body(images).flatten(2)
        gates = self.last(self.wide(self.narrow(pixels.amax(2)).tanh()).tanh())
        if detour:
            gates = self.on_one_process(gates)
        loss = (pixels * gates[..., None] - 1).square().sum() / (pixels.shape[0] * pixels.shape[2])
        return {"loss": loss, "ignored": self.not_in_the_loss(gates)} if self.has_spares else {"loss": loss}


class Trainer(nn.Module):
    """Code of the user's between DDP and the detector, as a training framework has."""

    def __init__(self, detector):
        super().__init__()
        self.detector = detector

    def forward(self, images, targets):
        return {name: 2 * loss for name, loss in self.detector(images, targets).items()}


def tiny_retinanet():
    backbone = nn.Sequential(nn.Conv2d(3, 4, 5, 4, 2), FrozenBatchNorm2d(4), nn.SiLU(), nn.Conv2d(4, 4, 3, 2, 1))
    backbone.out_channels = 4
    model = RetinaNet(backbone, 4, min_size=64, max_size=96, anchor_generator=AnchorGenerator(((24,),), ((1.0,),)))
    for layer in model.head.modules():  # As they come, five narrow layers would leave no signal.
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    return model


def build(kind, option):
    torch.manual_seed(0)
    if kind == "network":
        return Network(option)
    if kind == "mask_rcnn":
        model = copy.deepcopy(tiny_mask_rcnn()).train()
        model.backbone[1].eval()  # Or the bias before it would have a gradient of mere rounding.
        return model
    return Trainer(tiny_retinanet()) if kind == "trainer" else tiny_retinanet()


def arguments(kind, option, batch, rank):
    """Sizes differ from batch to batch, and box counts from process to process too."""
    torch.manual_seed(PROCESSES * batch + rank)
    if kind == "network":
        return torch.randn(
            2 + batch, 3, 9 + 2 * batch, 12 + 3 * batch
        ), option == "find_unused_parameters" and rank == 0
    images, targets = [torch.rand(3, 64, 70 + 7 * batch) for _ in range(2)], []
    for image in images:
        # Where Dynamo sees the targets, it traces again for a count of 0 or 1, or one that equalled another size.
        count = (batch + rank + len(targets)) % 3 + (5 if kind == "trainer" else 0)
        corners = 30 * torch.rand(count, 2)
        boxes = torch.cat([corners, corners + 18 + 12 * torch.rand(count, 2)], 1)
        masks = (torch.rand(count, *image.shape[1:]) > 0.5).byte()
        targets.append({"boxes": boxes, "labels": torch.randint(1, 4, (count,)), "masks": masks})
    return images, targets


def loss_of(model, args):
    return sum(loss for name, loss in model(*args).items() if name != "ignored")


def backward_in_one_process(reference, kind, option, batch):
    """Gives the buffers that each process should have afterwards, and keeps those of the first."""
    shares = range(PROCESSES)
    if kind != "mask_rcnn" and option not in ("buffers", "find_unused_parameters"):
        first, second = zip(*(arguments(kind, option, batch, rank) for rank in shares), strict=True)
        joined = (torch.cat(first),) if kind == "network" else ([*chain(*first)], [*chain(*second)])
        loss_of(reference, joined).backward()
        return [list(reference.buffers())] * PROCESSES

    # Sampling, batch statistics and branches belong to a share of the data, so here the shares are accumulated.
    before, after = [buffer.clone() for buffer in reference.buffers()], {}
    for rank in reversed(shares):
        for buffer, value in zip(reference.buffers(), before, strict=True):
            buffer.copy_(value)
        (loss_of(reference, arguments(kind, option, batch, rank)) / PROCESSES).backward()
        after[rank] = [buffer.clone() for buffer in reference.buffers()]
    return after


def distance(found, expected):
    if found is None or expected is None:
        return 0.0 if found is expected else float("inf")
    return ((found - expected).double().norm() / expected.double().norm().clamp(min=1e-12)).item()


def run(kind, way, option):
    rank, model = dist.get_rank(), build(kind, option)
    reference = copy.deepcopy(model)
    flags = {option: True} if option in DDP_FLAGS else {}
    fast = WAYS[way](model, lambda module: DistributedDataParallel(module, **flags))
    optimiser = torch.optim.SGD(fast.parameters(), lr=1e-3)
    batches_per_step = 2 if option == "no_sync" else 1
    steps = []
    with counting_programs() as programs:
        for step in range(STEPS):
            if option == "buffers":
                # The other processes learn of this only by the broadcast.
                for changed in [reference, model] if rank == 0 else [reference]:
                    next(each for each in changed.modules() if isinstance(each, FrozenBatchNorm2d)).running_mean += 0.3
            batches = range(step * batches_per_step, (step + 1) * batches_per_step)
            for batch in batches:
                with contextlib.nullcontext() if batch == batches[-1] else fast.no_sync():
                    loss_of(fast, arguments(kind, option, batch, rank)).backward()
                buffers = backward_in_one_process(reference, kind, option, batch)[rank]

            pairs = list(zip(model.named_parameters(), reference.parameters(), strict=True))
            errors = {name: distance(ours.grad, theirs.grad) for (name, ours), theirs in pairs}
            named_buffers = zip(model.named_buffers(), buffers, strict=True)
            errors |= {name: distance(ours, theirs) for (name, ours), theirs in named_buffers}
            steps.append({"errors": errors, "programs": len(programs), "graphs": dynamo_graphs()})

            optimiser.step()
            optimiser.zero_grad(set_to_none=step % 2 == 0 or option == "find_unused_parameters")
            reference.zero_grad()
            for (_, ours), theirs in pairs:
                theirs.detach().copy_(ours.detach())
    return steps


def main(folder, *cases):
    rank = int(os.environ["RANK"])
    store, limit = f"file://{folder}/store", datetime.timedelta(minutes=3)
    dist.init_process_group("gloo", store, limit, int(os.environ["WORLD_SIZE"]), rank)
    results = {}
    for case in cases:
        torch.compiler.reset()
        torch._dynamo.utils.counters.clear()
        try:
            results[case] = run(*case.split("/"))
        except Exception:
            results[case] = traceback.format_exc()
    Path(folder, f"{rank}.json").write_text(json.dumps(results))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
