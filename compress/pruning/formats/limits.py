"""Which cuts a format can hold.

Other libraries give a model token ids and nothing else. So their formats know no sections, filter
no schema, and hold only the cuts that remove heads or channels outright.
"""

from compress.errors import CompressError
from compress.records.cuts import LibraryFormat, Plan


def check_plan(plan: Plan, name: LibraryFormat) -> None:
    """Refuses a plan that the format cannot hold, by its first such cut."""
    instead = "Take it out of the plan, or use --format bundle."
    for number, cut in enumerate(plan.cuts, 1):
        if cut.kind or (cut.queries, cut.keys) != ("all", "all"):
            raise CompressError(
                f"The {name} format cannot hold cut {number} ({cut.module}, queries {cut.queries}, "
                f"keys {cut.keys}): it does not know the question from the schema. {instead}"
            )
    if plan.focus:
        raise CompressError(
            f"The {name} format cannot hold a focus: it filters no schema. {instead}"
        )
