"""`permlab predict` for a model of text."""

import math

import torch

from permlab.data.tasks.next_character import ids_of_text
from permlab.errors import SettingError
from permlab.nn import Predictor


@torch.no_grad()
def generate_text(model: Predictor, characters: str, prompt: str, length: int, temperature: float, seed: int) -> str:
    """The end of `prompt`, as far as the model sees it, and `length` characters more."""
    if not (0 < length <= 10**6 and 0 <= temperature < math.inf and 0 <= seed < 2**32):
        raise SettingError("Give --length from 1 to 1,000,000, and --temperature and --seed from 0.")
    window, generator = model.spec.max_length, torch.Generator().manual_seed(seed)
    prompt = prompt[-window:] or ("\n" if "\n" in characters else characters[0])
    ids = ids_of_text(prompt, characters).tolist()
    for _ in range(length):
        logits = model(torch.tensor([ids[-window:]]))[0, -1, 1:].double()  # id 0 is no character
        chances = ((logits - logits.max()) / max(temperature, 1e-30)).softmax(0)
        ids.append(1 + int(torch.multinomial(chances, 1, generator=generator)))
    return prompt + "".join(characters[each - 1] for each in ids[-length:])
