"""The slow work on a plan: building, exporting, timing, answering. The journal caches it."""
