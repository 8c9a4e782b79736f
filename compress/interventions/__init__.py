"""The Lab: what a cut or a patch costs. Sweeps, sensitivities and refits."""
