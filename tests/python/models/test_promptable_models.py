"""Models that take text or points beside the image. A prompt's length is a size like any other."""

import torch

import tiny_networks
from tiny_networks import awake, check_compiled_and_saved

START, END, FULL_STOP = 101, 102, 1012  # As BERT's tokenizer has them.


def test_grounding_dino_with_any_number_of_tokens(tmp_path):
    def call(count, tokens, *size):
        ids, mask = torch.randint(200, 1000, (count, tokens)), torch.ones(count, tokens, dtype=torch.int64)
        ids[:, 0], ids[:, 2::3], ids[:, -1] = START, FULL_STOP, END
        ids[1:, -3:], mask[1:, -2:] = torch.tensor([END, 0, 0]), 0
        text = {"input_ids": ids, "token_type_ids": torch.zeros_like(ids), "attention_mask": mask}
        return {"pixel_values": torch.randn(count, 3, *size), **text}

    calls = [call(1, 7, 96, 192), call(2, 24, 101, 130), call(1, 3, 90, 64)]
    check_compiled_and_saved(awake(tiny_networks.grounding_dino()), calls, tmp_path)


def test_owlv2_with_any_number_of_queries_and_tokens(tmp_path):
    def call(count, queries, tokens):
        ids, mask = torch.randint(1, 98, (count * queries, tokens)), torch.ones(count * queries, tokens).long()
        ids[:, -1] = 99
        ids[1:, -2:], mask[1:, -1] = torch.tensor([99, 0]), 0
        return {"input_ids": ids, "pixel_values": torch.randn(count, 3, 64, 64), "attention_mask": mask}

    check_compiled_and_saved(awake(tiny_networks.owlv2()), [call(1, 3, 7), call(2, 4, 16), call(1, 1, 2)], tmp_path)


def test_sams_encoder(tmp_path):
    calls = [{"pixel_values": torch.randn(count, 3, 64, 64)} for count in (1, 2)]
    check_compiled_and_saved(awake(tiny_networks.sam()).get_image_embeddings, calls, tmp_path)


def clicks(count, objects, points):
    return {
        "image_embeddings": torch.randn(count, 32, 8, 8),
        "input_points": torch.rand(count, objects, points, 2) * 64,
        "input_labels": torch.randint(-1, 2, (count, objects, points)),
    }


def test_sams_decoder_with_any_number_of_points(tmp_path):
    calls = [clicks(1, 1, 1), clicks(2, 3, 4), clicks(1, 2, 0), clicks(1, 1, 9)]
    check_compiled_and_saved(awake(tiny_networks.sam()), calls, tmp_path)


def test_sams_decoder_with_boxes_too(tmp_path):
    calls = [clicks(*counts) | {"input_boxes": torch.rand(*counts[:2], 4) * 64} for counts in ((1, 1, 1), (2, 3, 2))]
    check_compiled_and_saved(awake(tiny_networks.sam()), calls, tmp_path)
