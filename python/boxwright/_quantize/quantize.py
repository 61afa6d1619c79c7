"""`boxwright.quantize`."""

from __future__ import annotations

import contextlib
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from boxwright import _native
from boxwright._errors import InputError, UnsupportedError
from boxwright._evaluation.progress import Progress
from boxwright._quantize.examples import Example, HeldExample, HeldOut, examples_in
from boxwright._quantize.judges import judge_for
from boxwright._quantize.lost_ap import LostAp, with_half_the_odds
from boxwright._quantize.report import Quantization
from boxwright._quantize.search import fewest, measure_harms
from boxwright._quantize.trials import Trials
from boxwright._saved.loaded import LoadedModel, load
from boxwright._saved.replacing import check_replaceable, replacing
from boxwright._settings import checked_threads, on_main_thread
from boxwright._values.wording import counted

_LEAST_EXAMPLES = 8
# Ranking is bounded in work and not in time, so that every machine makes the same choice.
_MULTIPLY_ADDS_OF_A_LARGE_MODEL = 10e9
_RANKING_OF_SMALL_MODELS = (100, 8)  # Trials, and examples in each.
_RANKING_OF_LARGE_MODELS = (48, 4)
_SHARE_OF_A_HEAVY_LAYER = 0.05
_EXAMPLES_PROFILED = 2
_LEAST_SHARE_NOTED = 0.01


def quantize(
    path: str | os.PathLike[str],
    examples: Iterable[tuple[Any, ...] | Mapping[str, Any]],
    out: str | os.PathLike[str],
    max_loss: float = 0.01,
    *,
    threads: int | None = None,
    progress: bool = True,
) -> Quantization:
    """Writes an int8 model that keeps the results of a saved one. It needs neither PyTorch nor labels.

    Half of the examples set the range of each activation. On the others, the float model's results are the reference,
    and layers go back to float, the most harmful first, until the loss against it is within `max_loss`.

    Args:
        path: A `.bxw` file that is not in int8.
        examples: At least 8 calls of the model, each a tuple of its arguments, such as `([photo],)`, or a dict of
            them by name. They are read once, and not kept in memory.
        out: The file to write. It is replaced only when all has gone well.
        max_loss: For a detector, the AP that may be lost: 0.01 is one point. For any other model, the relative error of
            each output. 1 skips the search.
        threads: How many threads to use. By default, one for each CPU that the process may use.
        progress: Whether to show progress, and then the report, on standard error.

    Raises:
        InputError: There are too few examples, none has a detection, one does not fit the model, or they give no
            layer a finite range. Or the model is in int8 already, or `out` is `path`.
        UnsupportedError: The model has no layer that can run in int8.
        ModelFileError: The file is truncated, altered, of a newer format, or not a model.
    """
    if isinstance(examples, (str, bytes, os.PathLike, Mapping)) or not (
        hasattr(examples, "__iter__") or hasattr(examples, "__getitem__")
    ):
        raise TypeError(f"boxwright: examples: expected an iterable of argument tuples, got {type(examples).__name__}")
    if isinstance(max_loss, bool) or not isinstance(max_loss, numbers.Real) or not 0 <= max_loss <= 1:
        raise ValueError(f"boxwright: max_loss: expected a number from 0 to 1, got {max_loss!r}")
    source, target, shown = Path(os.fsdecode(path)), Path(os.fsdecode(out)), Progress(progress)
    settings = target, float(max_loss), checked_threads(threads, "threads")
    result = quantize_examples(source, lambda model: examples_in(examples, model), None, *settings, shown)
    shown.say(str(result))
    return result


def quantize_examples(
    path: Path,
    examples_for: Callable[[LoadedModel], Iterable[Example]],
    count: int | None,
    out: Path,
    max_loss: float,
    threads: int | None,
    progress: Progress,
) -> Quantization:
    """`count` is only for the progress."""
    threads = threads or _native.available_threads()
    loaded = load(path, threads=threads)
    if out.exists() and out.samefile(path):
        raise InputError(f"{out}: the int8 model would replace the float one, which cannot be made from it again")
    check_replaceable(out)
    quantizer = _native.Quantizer(os.fsencode(path), threads, on_main_thread())
    if not quantizer.layers:
        raise UnsupportedError(f"{path}: nothing can run in int8, which needs a float32 convolution or linear layer")

    with contextlib.closing(HeldOut()) as held_out:
        stream = progress.through(examples_for(loaded), "calibrating", count)
        calibrated, held = _calibrate(quantizer, held_out.others_in(stream), threads), held_out.examples
        if calibrated + len(held) < _LEAST_EXAMPLES:
            raise InputError(
                f"too few photos or examples: got {calibrated + len(held)}, but it takes at least {_LEAST_EXAMPLES}, "
                "since half of them are held out; 200 are a good number"
            )

        threshold = loaded.score_threshold
        lowered = None if threshold is None else with_half_the_odds(threshold)
        judge = judge_for(loaded._model.outputs, threshold)
        model = quantizer.model([], threads, on_main_thread(), lowered)
        for each in progress.through(held, "running the float model"):
            each.set_reference(judge.reference(each.example().outputs(model, threads)))
        evidence = dict(zip(held, judge.settle(), strict=True))
        del model, loaded

        layers, trials = quantizer.layers, Trials(quantizer, judge, lowered, threads, progress)
        left_out = _reasons_for_float(layers)
        noises = {index: layer.noise for index, layer in enumerate(layers) if index not in left_out}
        if not noises:
            raise InputError(_why_all_are_float(layers, left_out))
        is_large = sum(layer.multiply_adds for layer in layers) > _MULTIPLY_ADDS_OF_A_LARGE_MODEL * calibrated
        effort = _RANKING_OF_LARGE_MODELS if is_large else _RANKING_OF_SMALL_MODELS
        richest = sorted(held, key=lambda each: -evidence[each])
        harmful, notes = _search(trials, noises, richest, max_loss, effort, progress)
        chosen = [index for index in noises if index not in harmful]
        losses, work = trials.losses(chosen, held), trials.shares_of_work(chosen, richest[:_EXAMPLES_PROFILED])

    if isinstance(judge, LostAp):
        notes += _notes_on_evidence(sum(evidence.values()), judge.cut, max_loss)
    notes += _notes_on_other_work(work)
    if not chosen:
        notes.append("no layer is in int8, so the model is no faster; allow a larger loss")
    with replacing(out) as draft:
        quantizer.write(os.fsencode(draft), chosen, {})
    reasons = dict.fromkeys(harmful, "the loss would be too large") | left_out
    in_float = {layers[index].name: reason for index, reason in reasons.items()}
    metric, names = "AP" if isinstance(judge, LostAp) else "relative error", [layers[index].name for index in chosen]
    size, share = out.stat().st_size, sum(each for name, each in work.items() if name.startswith("int8_"))
    return Quantization(str(out), size, metric, losses, max_loss, names, in_float, share, calibrated, len(held), notes)


def _calibrate(quantizer: _native.Quantizer, examples: Iterable[Example], threads: int) -> int:
    """Returns the number of examples."""
    observing, count = quantizer.observing(threads, on_main_thread()), 0
    for example in examples:
        example.outputs(observing, threads)
        count += 1
    return count


def _reasons_for_float(layers: Sequence[_native.QuantizerLayer]) -> dict[int, str]:
    """Nothing averages out the rounding in a head's last layer, so that is tried only if it is much of the work."""
    heavy = _SHARE_OF_A_HEAVY_LAYER * sum(layer.multiply_adds for layer in layers)
    reasons = {}
    for index, layer in enumerate(layers):
        if not layer.multiply_adds:
            reasons[index] = "no example reached it"
        elif not layer.can_be_int8:
            reasons[index] = "its values are all zero, or not finite"
        elif layer.is_last and layer.multiply_adds < heavy:
            reasons[index] = "the last layer of a head"
    return reasons


def _why_all_are_float(layers: Sequence[_native.QuantizerLayer], reasons: Mapping[int, str]) -> str:
    first = next((index for index in reasons if layers[index].multiply_adds), 0)
    return (
        f"no layer can be in int8 with these examples, starting with {layers[first].name}: {reasons[first]}; "
        "check them for NaN and infinity, and that they are like what the model will see"
    )


def _search(
    trials: Trials,
    noises: Mapping[int, float],
    held: Sequence[HeldExample],
    max_loss: float,
    effort: tuple[int, int],
    progress: Progress,
) -> tuple[list[int], list[str]]:
    """The layers that have to be in float, and notes.

    A search stops at a choice that is lucky on its examples. So it sees only half of them, and the rest test that.
    """
    ranked = list(noises)

    def loss(in_float: int, examples: Sequence[HeldExample]) -> float:
        return max(trials.losses(ranked[in_float:], examples).values(), default=0.0)

    def passes(in_float: int, examples: Sequence[HeldExample]) -> bool:
        lost = loss(in_float, examples)
        progress.say(f"with {in_float} of {len(ranked)} layers back in float, {len(examples)} examples lose {lost:.4f}")
        return lost <= max_loss

    if max_loss == 1 or passes(0, held):
        return [], []

    seen, unseen = held[::2], held[1::2]
    count, few = effort[0], seen[: effort[1]]
    harms: dict[int, float] = {}
    measuring = measure_harms(noises, lambda group: trials.harm(group, few), count, harms)
    for _ in progress.through(measuring, "ranking the layers", min(count, len(ranked))):
        pass
    ranked.sort(key=lambda layer: -harms[layer])

    first = fewest(lambda in_float: passes(in_float, seen), 0, len(ranked))
    if first == len(ranked):
        return ranked, []
    check = f"{loss(first, unseen):.4f} on the {counted(len(unseen), 'example')} that it had not seen"
    if passes(first, held):
        return ranked[:first], [f"the search's choice lost {check}"]
    final = fewest(lambda in_float: passes(in_float, held), first, len(ranked))
    note = f"the search's first choice lost {check}, so it went on with those too; new examples may lose a little more"
    return ranked[:final], [note]


def _notes_on_evidence(detections: int, cut: float, max_loss: float) -> list[str]:
    note = f"the reference is {counted(detections, 'model-labelled detection')} with a score of at least {cut:.2g}"
    is_coarse = 0 < detections * max_loss < 1
    return [note + (f", too few to measure a loss of {max_loss:g} well; give more photos" if is_coarse else "")]


def _notes_on_other_work(work: Mapping[str, float]) -> list[str]:
    """The lists of layers leave out the kinds of step that are never in int8."""
    others = [
        f"{name} {share:.0%}"
        for name, share in work.items()
        if share >= _LEAST_SHARE_NOTED and name.removeprefix("int8_") not in ("conv", "linear")
    ]
    return [f"of the multiply-adds, these have no int8 form: {', '.join(others)}"] if others else []
