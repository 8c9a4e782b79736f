"""Structured pruning within an accuracy budget.

`search` goes from findings to `candidates`, `plans`, `trials` and a `choice`. The `verdict` then
checks that choice on held-out questions. What is slow and cached (`measuring` and
`healing`) is passed into these steps by `job`.
"""
