"""The one way to patch a library."""

import threading
import types
from concurrent.futures import ThreadPoolExecutor

import pytest

from boxwright._torch.patching import Patch, all_lifted, behind_dispatcher, lifted, patched, wrap_for_good


class Base:
    def value(self):
        return 1

    @staticmethod
    def constant():
        return 1


class Derived(Base):
    pass


def plus(amount):
    return lambda original, *args: original(*args) + amount


def test_a_patch_acts_on_its_own_thread_only():
    with ThreadPoolExecutor(1) as other, patched(Patch(Base, "value", plus(10))):
        assert (Base().value(), other.submit(Base().value).result()) == (11, 1)


def test_threads_may_leave_in_any_order():
    before, has_entered, may_leave = vars(Base)["value"], threading.Event(), threading.Event()

    def outlast():
        with patched(Patch(Base, "value", plus(20))):
            has_entered.set()
            may_leave.wait()
            return Base().value()

    with ThreadPoolExecutor(1) as other:
        with patched(Patch(Base, "value", plus(10))):
            theirs = other.submit(outlast)
            has_entered.wait()
            ours = Base().value()
        afterwards = Base().value()
        may_leave.set()
    assert (ours, afterwards, theirs.result()) == (11, 1, 21)
    assert vars(Base)["value"] is before


def test_the_latest_patch_acts_unless_it_is_lifted():
    with patched(Patch(Base, "value", plus(10)), Patch(Base, "constant", plus(5))):
        with patched(Patch(Base, "value", plus(20))):
            assert Base().value() == 21
        with lifted(Base, "value"):
            assert (Base().value(), Base().constant()) == (1, 6)
        with all_lifted():
            assert (Base().value(), Base().constant()) == (1, 1)
        assert Base().value() == 11


def test_what_an_owner_did_not_hold_itself_is_taken_away_after_an_error():
    library, instance = types.ModuleType("library"), Base()
    patches = Patch(Derived, "value", plus(1)), Patch(library, "len", plus(2)), Patch(instance, "value", plus(3))
    with pytest.raises(KeyError), patched(*patches):  # noqa: PT012
        assert (Derived().value(), library.len("a"), instance.value(), Base().value()) == (2, 3, 4, 1)
        assert behind_dispatcher(Derived.value) == (Base.value, patches[0].replacement)
        raise KeyError
    assert not {"value", "len"} & {*vars(Derived), *vars(library), *vars(instance)}


def test_a_name_that_was_imported_during_a_patch_follows_its_place():
    with patched(Patch(Base, "constant", plus(10))):
        imported = Base.constant
    assert imported() == 1
    with patched(Patch(Base, "constant", plus(20))):
        assert imported() == 21


def test_a_lasting_wrapper_is_put_on_once_and_not_on_a_base():
    class Wrapped(Base):
        pass

    class Child(Wrapped):
        pass

    for kind in (Wrapped, Wrapped, Child):
        wrap_for_good(kind, "value", lambda original: lambda self: original(self) + 10)
    assert [kind().value() for kind in (Base, Wrapped, Child)] == [1, 11, 11]
