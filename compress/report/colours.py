"""The page's colours. The style sheet and the charts both name them as `var(--name)`."""

HEAT_EDGES = (0.02, 0.05, 0.1, 0.25, 0.5)
"""The upper ends of all but the last of a heat map's shades."""

_HEAT = {
    "heat0": "#f4f7fb",
    "heat1": "#dbe7f6",
    "heat2": "#b5cfee",
    "heat3": "#7fabdd",
    "heat4": "#2f66ad",
    "heat5": "#143a73",
    "on-pale": "#101722",
    "on-deep": "#ffffff",
}
"""The same in both themes, so that darker always means more."""

THEMES = {
    "light": {
        "paper": "#ffffff",
        "panel": "#f3f5f8",
        "ink": "#1c2430",
        "soft": "#525d6b",
        "line": "#d5dbe3",
        "accent": "#2457a6",
        "good": "#17703f",
        "bad": "#b3261e",
        "warn": "#8a5a00",
        "kept": "#dfe4eb",
        "removed": "#c2410c",
        "partial": "#7a3fb0",
        "cached": "#0e7078",
        "mark": "#ffe9a8",
        **_HEAT,
    },
    "dark": {
        "paper": "#12161c",
        "panel": "#1c222b",
        "ink": "#e6eaf0",
        "soft": "#a5b0bf",
        "line": "#37414f",
        "accent": "#8ab4f8",
        "good": "#62cf8f",
        "bad": "#ff8f87",
        "warn": "#e8b94f",
        "kept": "#323b48",
        "removed": "#ff9a5c",
        "partial": "#c9a0f5",
        "cached": "#5ccfd6",
        "mark": "#5c4a12",
        **_HEAT,
    },
}
