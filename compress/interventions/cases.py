"""The inputs of teacher-forced sweeps: questions with their gold queries, and their self-nodes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from compress.data.example import Example
from compress.data.prompt import Node, Prompt, nodes
from compress.data.terms import Target, Term, target
from compress.data.tokens import Vocabulary


class Case(NamedTuple):
    """A question, with the terms of its gold query that are measured."""

    question: int
    """Its index in the dev split."""
    group: str
    """Questions with the same gold query share one, and the bootstrap resamples them together."""
    prompt: Prompt
    target: Target


def gold_cases(
    examples: Sequence[Example], prompts: Sequence[Prompt], vocabulary: Vocabulary
) -> list[Case]:
    """One case for each question, with all the terms of its gold query."""
    return [
        Case(index, example.group, prompt, target(example.query, example.schema, vocabulary))
        for index, (example, prompt) in enumerate(zip(examples, prompts, strict=True))
    ]


def shortest_questions(cases: Sequence[Case], count: int) -> list[int]:
    """The `count` questions with the fewest tokens of input and gold query, in index order."""
    by_length = sorted(cases, key=lambda case: len(case.prompt.ids) + len(case.target.ids))
    return sorted(case.question for case in by_length[:count])


def self_node_cases(case: Case) -> list[Case]:
    """One case for each node that the gold query names, with its input tokens as the self-node."""
    terms = case.target.terms
    aliased_tables = _aliased_tables(terms)

    def node_name(term: Term) -> str | None:
        if term.kind == "alias":
            return aliased_tables.get(term.text)
        return term.text if term.kind in ("table", "column") else None

    cases = []
    for node in uniquely_named(nodes(case.prompt)):
        mentions = [term for term in terms if node_name(term) == node.name]
        if mentions:
            prompt = replace(case.prompt, node=tuple(node.span))
            through_last_mention = case.target.ids[: mentions[-1].span.stop]
            gold = Target(through_last_mention, mentions)
            cases.append(case._replace(prompt=prompt, target=gold))
    return cases


def uniquely_named(all_nodes: Sequence[Node]) -> list[Node]:
    """The nodes whose name the input holds once. Others have no one self-node (appendix B.2)."""
    counts = Counter(node.name for node in all_nodes)
    return [node for node in all_nodes if counts[node.name] == 1]


def _aliased_tables(terms: list[Term]) -> dict[str, str]:
    """The table that each alias stands for, from `table AS alias`."""
    return {
        alias.text: table.text
        for table, alias in zip(terms, terms[2:], strict=False)
        if (table.kind, alias.kind) == ("table", "alias")
    }
