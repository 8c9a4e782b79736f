"""A checkpoint's answers under any decoding."""

from collections.abc import Sequence
from contextlib import nullcontext

from compress.data.tokens import Vocabulary
from compress.model.generation import generate
from compress.model.stepping import Stepper
from compress.model.streams import side_by_side
from compress.model.t5 import T5
from compress.progress import track
from compress.records.cuts import GREEDY, Decoding
from compress.runtime.branches import Branches
from compress.runtime.decoding import Question, decode


def answer(
    model: T5, vocabulary: Vocabulary, questions: Sequence[Question], decoding: Decoding
) -> list[list[int]]:
    prompts, places = [question.prompt for question in questions], range(len(questions))
    greedy = (
        dict(track(generate(model, prompts), "Answering", len(places)))
        if decoding.beams == 1
        else {}
    )
    if decoding == GREEDY:
        return [greedy[place] for place in places]

    def search(place: int) -> list[int]:
        def branching() -> nullcontext[Branches]:
            return nullcontext(Branches(Stepper(model, prompts[place])))

        return decode(decoding, questions[place], vocabulary, greedy.get(place, []), branching)

    return list(track(side_by_side(search, places), "Searching", len(places)))
