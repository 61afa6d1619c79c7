"""Holds detectors to eager by docs/reference/numerics.md: only a near tie may lose, add or change a detection.

The models' weights are fitted on the CPU at hand, so no test can know beforehand that its input has no near tie. Where
results differ, the search of `boxwright.verify` has to find the ties that, tipped in eager, give the compiled result.
"""

import contextlib

import torch

import boxwright
from boxwright._agreement.matching import compare
from boxwright._settings import settings_from
from boxwright._tools.verification.report import Verification
from boxwright._tools.verification.submodule_compiler import SubmoduleCompiler
from tools.workload import PHOTOS, photo


def assert_agree(model, fast, *batches, finds_something=True):
    """Calls both on each list of images. Gives an `Agreement` for each image, with eager as it decided its ties."""
    with torch.no_grad():
        results = [result for images in batches for result in assert_detected(model, images, fast(images))]
    assert not finds_something or sum(result.matched for result in results) > len(results), results
    return results


def assert_detected(model, images, found):
    """`found` is what some other call gave for these images."""
    with torch.no_grad():
        results = [compare(*pair) for pair in zip(model(images), found, strict=True)]
    assert_only_ties_differ(results, model, images, found)
    return results


def is_exact(result):
    return result.holds() and not result.misses


def assert_only_ties_differ(results, model, images, found):
    if all(map(is_exact, results)):
        return
    compiler = _compiler_of(model)
    with torch.inference_mode(False):
        check = compiler.check(compiler.repeatable(model, ((images,), {}), differentiates=False), is_part=False)
        check.eager.reference = None  # The tolerances alone count, without the rule against float64.
        findings = check.of(lambda _: found)
    assert len(findings.detections) == len(results)
    assert findings.ok, str(Verification(findings, None, [], True, None))


def photo_without_ties(model, fast):
    """One in which `fast` tips no near tie, for a test whose subject cannot be compared as a set of detections."""
    for name in PHOTOS:
        (result,) = assert_agree(model, fast, [image := photo(name)], finds_something=False)
        if result.matched and is_exact(result):
            return image
    raise AssertionError("every photo has a near tie, or nothing to detect")


def assert_trains_alike(compare_steps, model, proposer, *calls):
    """`compare_steps()` asserts that eager and a compiled model agree on these calls, each after `manual_seed(1)`.

    Sampling picks proposals by their place, so two that swap change a whole step. If the steps differ, `verify` must
    find that the proposals differ only by near ties. Eager is then given the compiled model's, and has to agree.
    `compare_steps` takes a context in which to run eager.
    """
    if proposer is None:
        compare_steps(contextlib.nullcontext())
        return
    with contextlib.suppress(AssertionError):
        compare_steps(contextlib.nullcontext())
        return

    compiler, proposals = _compiler_of(model), []
    torch.manual_seed(1)
    for args in calls:
        verification = boxwright.verify(model, args)
        assert verification.ok, str(verification)
        (result,) = compiler.results_inside(compiler.repeatable(model, (args, {}), differentiates=True), [proposer])
        proposals.append(result[0])
        model(*args)  # For the draws that come before the next call's.
    compare_steps(_proposing(proposer, proposals))


@contextlib.contextmanager
def _proposing(proposer, proposals):
    with proposer.register_forward_hook(lambda _module, _args, result: (proposals.pop(0), *result[1:])):
        yield
    assert not proposals


def _compiler_of(model):
    return SubmoduleCompiler(model, settings_from(False, None, None))
