"""A class name is legible on an overlay, in any Latin, Greek or Cyrillic script."""

import unicodedata

import numpy as np
import pytest
import torch
from PIL import Image

from boxwright._tools import overlay
from colours import with_class_names
from saving import installed, run_program

NAMES = ["Ổ bánh mì", "źdźbło", "Құлын, қой", "ᾠδὴ Ἅιδου", "ẹ̀kọ́"]
# Unicode's blocks for the three scripts. The gap in Greek is Coptic.
BLOCKS = [(0x41, 0x2AF), (0x370, 0x3E1), (0x3F0, 0x52F), (0x1E00, 0x1FFF), (0x2C60, 0x2C7F), (0xA640, 0xA69F)]
ACUTE, DOT_BELOW = "\N{COMBINING ACUTE ACCENT}", "\N{COMBINING DOT BELOW}"


def ink_of(text, size=14, max_width=1000):
    return np.asarray(overlay.lettering(text, size, max_width))


def bands_in(ink):
    """How many runs of inked rows there are."""
    return int((np.diff((ink > 64).any(1).astype(int)) == 1).sum())


def test_the_font_has_every_letter():
    absent = ink_of("\N{CJK UNIFIED IDEOGRAPH-732B}")
    assert absent.any()
    characters = [chr(code) for first, last in BLOCKS for code in range(first, last + 1)]
    inks = {each: ink_of(each) for each in characters if each.isalpha()}
    assert [each for each, ink in inks.items() if not ink.any() or np.array_equal(ink, absent)] == []


@pytest.mark.parametrize("letters", ["aăâắằẳẵặấầẩẫậ", "zźżlł", "кқғгуұүоө", "ηἠἡἢἣἤἥἦἧᾐᾗ"])
def test_letters_that_differ_by_an_accent_look_different(letters):
    assert len({ink_of(letter).tobytes() for letter in letters}) == len(letters)


@pytest.mark.parametrize("name", NAMES)
def test_combining_accents_look_as_composed_ones_do(name):
    composed, decomposed = (unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
    assert composed != decomposed
    np.testing.assert_array_equal(ink_of(decomposed), ink_of(composed))


@pytest.mark.parametrize(
    ("letter", "accents"), [("Я", ACUTE), ("я", ACUTE), ("Ɛ", ACUTE * 2), ("Щ", DOT_BELOW + ACUTE)]
)
def test_an_accent_without_a_composed_form_stands_clear_of_its_letter(letter, accents):
    plain, accented = ink_of(letter, 40), ink_of(letter + accents, 40)
    assert bands_in(accented) == bands_in(plain) + len(accents)
    assert accented.shape[1] == plain.shape[1]


@pytest.mark.parametrize("name", ["", "\0\n\t", ACUTE, "\udcff", "a" + ACUTE * 10_000, "long " * 100_000], ids=len)
def test_any_name_makes_a_caption_of_modest_size(name):
    height, width = ink_of(name, max_width=200).shape
    assert 14 <= height <= 42
    assert 0 < width <= 200


def shows(picture, caption):
    """Whether the picture's corner has the caption, in black on a plate of one colour."""
    ink, pixels = ink_of(caption), np.asarray(picture.convert("RGB")).astype(int)
    expected = pixels[0, 0] * (1 - ink[..., None] / 255)
    return pixels[0, 0].any() and np.abs(pixels[: len(ink), : ink.shape[1]] - expected).max() <= 1


@pytest.mark.parametrize("name", NAMES)
def test_both_overlays_show_the_name(name, tmp_path):
    Image.new("RGB", (300, 200), "red").save(tmp_path / "red.png")
    model = with_class_names(["background", name, "green", "blue"], tmp_path / "model.bxw")
    assert run_program(model, tmp_path / "red.png", "--overlays", tmp_path, "--score-threshold", "0.5").returncode == 0
    found = {"boxes": torch.tensor([[0.0, 0, 100, 100]]), "labels": torch.tensor([0]), "scores": torch.ones(1)}
    for picture in (
        Image.open(tmp_path / "red.png.overlay.png"),
        overlay.draw(torch.zeros(3, 200, 300), found, [name], 0),
    ):
        assert shows(picture, f"{name} 1.00")
        assert not shows(picture, f"{name[1:]} 1.00")


def test_the_fonts_licence_is_installed_with_the_runner():
    assert "SIL Open Font License" in installed("share", "doc", "boxwright", "licenses", "NotoSans.txt").read_text()
